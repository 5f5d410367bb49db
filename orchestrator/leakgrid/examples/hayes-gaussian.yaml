# Hayes's Figures 2 and 3 in full, with both robust estimators and predicted membership.
name: hayes-gaussian
data: {kind: gaussian, d: 100, mu: 1, sigma: 1}
model: {kind: linear_loss, gamma: 1}
grid:
  n: [1, 2, 3, 5, 7, 10, 15, 20, 50, 100]
  epsilon: [0.5, 1, 2, 4]
  method: [standard, pgd, robust_exact, hayes]
repeats: 1000
