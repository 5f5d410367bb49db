# Hannun et al.'s attack on a gene in the warfarin data, before and after IRFIL.
name: irfil-iwpc
data: {kind: iwpc}
model: {kind: least_squares, l2: 1e-2, intercept: false}
grid:
  n: 3855               # 80% of the rows
  train.irfil: [0, 10]
  release.noise_std: [null, 1e-5, 1e-4, 1e-3, 1e-2, 0.1]
repeats: 8
train: {irfil_attribute: vkorc1}
audit: {attribute: vkorc1, attribute_draws: 100}
