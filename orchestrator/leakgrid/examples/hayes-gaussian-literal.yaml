# Figure 3 with the paper's own training recipe, which stops far short of the theory's weights.
name: hayes-gaussian-literal
data: {kind: gaussian, d: 100, mu: 1, sigma: 1}
model: {kind: linear_loss, gamma: 1}
grid:
  n: [1, 2, 3, 5, 10, 20]
  epsilon: [0.5, 1, 2, 4]
  method: [standard, pgd]
repeats: 1000
train: {epochs: 200, lr: 0.001, schedule: constant}
