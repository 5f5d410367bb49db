# Hannun et al.'s attack on marital status in the Adult census data, before and after IRFIL.
name: irfil-adult
data: {kind: adult, split: fixed, preprocess_on: members}
model: {kind: least_squares, l2: 1e-3, intercept: false}
grid:
  n: all
  train.irfil: [0, 10]
  release.noise_std: [null, 1e-5, 1e-4, 1e-3, 1e-2, 0.1]
repeats: 1              # every repeat would have the same rows
train: {irfil_attribute: marital-status}
audit: {attribute: marital-status, attribute_draws: 100}
