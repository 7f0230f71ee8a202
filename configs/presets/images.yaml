# `cifar10_fast` for your own photos, one folder per class. It is sized for a few hundred to a few thousand.
#   deploy/local.sh --config=images --source=DIR
# Scores: docs/results.md.
base: cifar10_fast
data:
  source: null
  val_split: careful
  val_fraction: null
augment:
  shift_pixels: 4
  cutout_pixels: 8
optimizers:
  # An eighth of the batch, so an eighth of the SGD rates.
  filters: {learning_rate: 0.06}
  biases: {learning_rate: 3}
  head: {learning_rate: 20}
schedule:
  total_steps: 600
train:
  batch_per_replica: 64
  log_every: 50
  evaluate_every: 200
  checkpoint_every: 200
evaluate:
  batch_per_replica: 64
