# A small CNN on CIFAR-10 at three sizes, in minutes on two cores.
name: cifar10-small
data: {kind: cifar10}
model: {kind: small_cnn}
grid:
  n: [100, 400, 1000]
  epsilon: [8/255]
  method: [standard, fgsm, pgd]
repeats: 6
seed: 0
train: {epochs: 20, batch_size: 50, lr: 0.05}
audit: {attacks: [malt_median, malt_mean]}
resources: {gpus: auto}
