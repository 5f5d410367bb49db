# Hannun et al.'s FIL and IRFIL for least squares on CIFAR-10's aeroplanes and cars.
name: fil-cifar10
data: {kind: cifar10, classes: [0, 1], pca: 20, split: fixed, preprocess_on: members}
model: {kind: least_squares, l2: 0, intercept: false}
grid:
  n: all
  train.irfil: [0, 15]
repeats: 1              # every repeat would have the same rows
