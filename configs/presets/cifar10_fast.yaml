# A small batch-normalised network trained with Muon, after Keller Jordan's airbench.
#   deploy/local.sh --config=cifar10_fast
# Run time, FLOPs and scores: docs/results.md.
data:
  kind: classes
  source: builtin:cifar10
  size: 32
  val_split: hash  # The published test split, whole.
  val_fraction: 0.04
model:
  name: fast_convnet
  widths: [32, 128, 128]
augment:
  flip_horizontal: alternate
  shift_pixels: 2
optimizers:
  filters: {name: muon, learning_rate: 0.12, momentum: 0.6}
  # The head divides by its width and the loss is a mean, so these gradients are tiny and the rates large.
  biases: {name: sgd, learning_rate: 25, momentum: 0.85, weight_decay: 2.7e-4}
  head: {name: sgd, learning_rate: 160, momentum: 0.85, weight_decay: 4.2e-5}
schedule:
  epochs: 10
  decay_share: 1
train:
  batch_per_replica: 500
  log_every: 24
  evaluate_every: 192
  checkpoint_every: 192
evaluate:
  batch_per_replica: 250
