# A plain eleven-layer CNN of 2,508,466 parameters: a workload for timing more than a good classifier.
#   deploy/local.sh --config=cifar10_cnn
# Run time and scores: docs/results.md.
data:
  kind: classes
  source: builtin:cifar10
  size: 32
  val_split: hash  # The published splits: there is no val, so test is what is scored.
model:
  name: convnet
augment:
  flip_horizontal: true
  flip_vertical: true
  rotate_degrees: 30
optimizers:
  main: {name: rmsprop, learning_rate: 1e-3}
schedule:
  epochs: 5
train:
  batch_per_replica: 128
  log_every: 50
evaluate:
  batch_per_replica: 200
