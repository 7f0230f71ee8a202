# Your own photos, with one label or several each: a frozen DINOv2-small, and a linear head that learns.
#   shardline run --config=photos --source=DIR
# Run time and scores: docs/results.md.
data:
  kind: classes
  size: 224
  storage: encoded
  keep_aspect: true
model:
  name: photos
optimizers:
  main: {name: adam, learning_rate: 0.05, beta_2: 0.99}
schedule:
  epochs: 20
  least_steps: 150
  decay_share: 1
  shape: cosine
train:
  batch_size: 256  # Of stored features, so a step takes milliseconds.
  shuffle_megabytes: 32
  log_every: 25
  evaluate_every: 0  # The loss is convex, so the last step is the best, and val need not choose.
runtime:
  memory_megabytes: 64  # The features of 2,700 photos. More are streamed.
evaluate:
  batch_per_replica: 8
  closing_test: true
