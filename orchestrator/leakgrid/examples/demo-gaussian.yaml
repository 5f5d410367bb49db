# Hayes's Figure 3: the loss gap on Gaussian data, measured and analytic.
name: demo-gaussian
data: {kind: gaussian, d: 100, mu: 1, sigma: 1}
model: {kind: linear_loss, gamma: 1}
grid:
  n: [1, 2, 3, 5, 10, 20]
  epsilon: [0.5, 1, 2, 4]
  method: [standard, pgd, hayes]
repeats: 1000
