# Your own images with boxes: object detection, from a frozen DINOv2-small and a light head.
#   shardline run --config=detection --source=DIR
# Run time and scores: docs/results.md.
data:
  kind: boxes
  size: 392  # In the images' own shape, and larger if their objects are small.
  keep_aspect: true
  fit: pad
  storage: encoded
model:
  name: detection
  tile: 448
optimizers:
  filters: {name: muon, learning_rate: 0.03}
  head: {name: adam, learning_rate: 0.01, beta_2: 0.99}
schedule:
  epochs: 18
  least_steps: 600
  warmup_share: 0.02
  decay_share: 0.8
train:
  batch_per_replica: 4
  average_decay: 0.98
  log_every: 50
  evaluate_every: 2000
  checkpoint_every: 500
evaluate:
  batch_per_replica: 2
  closing_test: true
