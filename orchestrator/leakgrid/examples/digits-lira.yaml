# Every attack on handwritten digits, with the reference models that LiRA and RMIA need.
name: digits-lira
data: {kind: digits}
model: {kind: mlp}
grid:
  n: [100]
  epsilon: [0.1]
  method: [standard, pgd]
repeats: 8
train: {epochs: 100}
audit:
  references: 16
  attacks: [malt_median, malt_mean, yeom, gap, modified_entropy, adversarial_loss, mast, lira, lira_offline, rmia]
