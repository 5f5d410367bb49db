# Hayes's CIFAR-10 question on a small CNN, trained until it fits. Half an hour on two cores.
name: cifar10-fitted
data: {kind: cifar10, split: fixed}
model: {kind: small_cnn}
grid:
  n: [100, 200, 500, 1500]
  epsilon: [8/255]
  method: [standard, fgsm, fgsm_rs, pgd]
repeats: 6
train: {epochs: 100, schedule: step, audit_epochs: [2, 5, 10, 25, 50, 75, 100]}
audit: {attacks: [malt_median, malt_mean, yeom, gap, modified_entropy, adversarial_loss]}
