# Hannun et al.'s FIL and IRFIL for least squares on MNIST's zeros and ones.
name: fil-mnist
data: {kind: mnist, classes: [0, 1], pca: 20, split: fixed, preprocess_on: members}
model: {kind: least_squares, l2: 0, intercept: false}
grid:
  n: all
  train.irfil: [0, 15]
repeats: 1              # every repeat would have the same rows
