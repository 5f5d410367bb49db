# cifar10-study's question on ResNet-18, sized for half an hour of one H100. It has never been run on a GPU.
# Stop it whenever you like. Running it again loses at most a minute of each model that was in training.
name: cifar10-resnet18
data: {kind: cifar10}
model: {kind: resnet18}
grid:
  n: [500, 2000, 8000]
  epsilon: [8/255]
  method: [standard, n_fgsm]
repeats: 4
train: {epochs: 100, schedule: one_cycle, audit_epochs: [10, 25, 50, 75, 90]}
audit: {references: 2}  # if time is left, raise it to 4 for LiRA, without which the verdicts are flagged
resources: {gpus: 0.25, checkpoint_seconds: 60}
