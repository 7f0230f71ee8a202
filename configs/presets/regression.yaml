# A number from each image, with a 90% interval: a frozen DINOv2-small, and ridge regression.
#   shardline run --config=regression --source=DIR
# Run time and scores: docs/results.md.
data:
  kind: numbers
  size: 224
  storage: encoded
  keep_aspect: true
model:
  name: regression
optimizers:
  main: {name: adam, learning_rate: 0.02, beta_2: 0.99}
schedule:
  epochs: 20
  least_steps: 300
  decay_share: 1
  shape: cosine
train:
  batch_size: 256
  shuffle_megabytes: 32
  log_every: 50
  evaluate_every: 0
runtime:
  memory_megabytes: 64
evaluate:
  batch_per_replica: 8
  closing_test: true
