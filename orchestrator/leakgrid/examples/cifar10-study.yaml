# Hayes's CIFAR-10 question on a small residual network: does robust training leak more once n is large?
# It needs all 60,000 images, and about five hours of two cores that have bf16.
name: cifar10-study
data: {kind: cifar10}
model: {kind: small_resnet}
grid:
  n: [500, 2000, 8000]
  epsilon: [8/255]
  method: [standard, n_fgsm]
repeats: auto
verdict: {min_repeats: 4, max_repeats: 16}
train: {epochs: 100, audit_epochs: [10, 25, 50, 75, 90]}
audit: {references: 4}  # 2 take three hours, and overstate the difference at n = 500
