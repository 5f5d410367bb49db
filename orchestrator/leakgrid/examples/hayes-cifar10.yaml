# Hayes's CIFAR-10 study at full size: ResNet-18 on up to 50,000 images. It needs GPUs.
name: hayes-cifar10
data: {kind: cifar10, split: fixed}
model: {kind: resnet18}
grid:
  n: [100, 200, 500, 1000, 2000, 5000, 10000, 20000, 50000]
  epsilon: [8/255]
  method: [standard, fgsm, pgd]
repeats: 5
train:
  lr: 0.1
  schedule: step        # a tenth after epoch 100, and a hundredth after 150
  augment: true
  pgd_steps: 10
  # The paper doesn't give the rest. These are the usual values.
  epochs: 200
  batch_size: 128
  momentum: 0.9
  weight_decay: 5e-4
  pgd_step_size: 1/4
  audit_epochs: [1, 5, 10, 25, 50, 75, 100, 105, 125, 150, 155, 175, 200]
audit: {attacks: [malt_median, malt_mean, yeom, gap, modified_entropy, adversarial_loss]}
