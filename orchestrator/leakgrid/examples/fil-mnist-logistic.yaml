# Hannun et al.'s FIL and IRFIL for logistic regression on MNIST's zeros and ones.
name: fil-mnist-logistic
data: {kind: mnist, classes: [0, 1], pca: 20, split: fixed, preprocess_on: members}
model: {kind: logistic, l2: 8e-4, intercept: false}
grid:
  n: all
  train.irfil: [0, 15]
repeats: 1              # every repeat would have the same rows
