# `cifar10_fast`, wider, with changes of light in training and test-time augmentation.
#   shardline run --config=cifar10_best
# Run time, FLOPs and scores: docs/results.md.
base: cifar10_fast
data:
  val_fraction: 0.01
model:
  widths: [64, 192, 256]
augment:
  brightness: 0.13
  contrast: 0.13
optimizers:
  head: {learning_rate: 320, weight_decay: 2.1e-5}  # The head divides by its width, which is twice as large.
schedule:
  epochs: 9.8
train:
  evaluate_every: 0
evaluate:
  batch_per_replica: 50
  test_time_augmentation: mirror_and_shift
  closing_test: true
