# Finds defects, from good images alone: each patch's distance to the nearest good one, in a frozen DINOv2-small.
#   shardline run --config=anomaly --source=DIR
# Run time and scores: docs/results.md.
data:
  kind: anomalies
  size: 336
  storage: encoded
  keep_aspect: true
model:
  name: anomaly
optimizers:
  main: {name: sgd, learning_rate: 0.5, momentum: 0}
schedule:
  total_steps: 12  # They only set the heat map's floor.
  decay_share: 0.8
train:
  batch_size: 8
  shuffle_megabytes: 32
  log_every: 6
  evaluate_every: 0
runtime:
  memory_megabytes: 64
evaluate:
  batch_per_replica: 2
  closing_test: true
operating_point:
  false_alarm_rate: 0.05
