# A dense autoencoder with a two-number code, beside PCA.
#   deploy/local.sh --config=mnist_autoencoder
# Run time and scores: docs/results.md.
data:
  kind: classes
  source: builtin:mnist
  size: 28
  channels: 1
  val_split: hash  # The published splits: there is no val, so test is what is scored.
model:
  name: autoencoder
optimizers:
  main: {name: adam, learning_rate: 1e-3}
schedule:
  epochs: 100
train:
  batch_per_replica: 128
  log_every: 500
  evaluate_every: 10000
  checkpoint_every: 10000
evaluate:
  batch_per_replica: 1000
runtime:
  xla: current_stack  # It shortens the step there, and lengthens it on TensorFlow 2.15.
