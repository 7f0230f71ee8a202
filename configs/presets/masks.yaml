# Your own photos with a mask each: semantic segmentation, from a frozen DINOv2-small and a light decoder.
#   shardline run --config=masks --source=DIR
# Run time and scores: docs/results.md.
data:
  kind: masks
  size: 392  # In the images' own shape, and larger if their objects are small.
  keep_aspect: true
  storage: encoded
model:
  name: masks
  tile: 448
optimizers:
  filters: {name: muon, learning_rate: 0.03}
  head: {name: adam, learning_rate: 0.01, beta_2: 0.99}
schedule:
  epochs: 17
  least_steps: 500
  warmup_share: 0.02
  decay_share: 0.8
train:
  batch_size: 8
  average_decay: 0.98
  log_every: 50
  evaluate_every: 400
  checkpoint_every: 400
evaluate:
  batch_per_replica: 2
  closing_test: true
