# Your own pairs, with losses on a frozen ResNet's features: side by side with the input on the left, or in two folders.
#   shardline run --config=pairs_sharp --source=DIR
# docs/pairs.md has the settings for an accelerator. Run time and scores: docs/results.md.
data:
  kind: pairs
  size: 256
model:
  name: sharp
augment:
  flip_horizontal: true
optimizers:
  filters: {name: muon, learning_rate: 0.025, momentum: 0.7}
  generator: {name: adam, learning_rate: 2e-3, beta_1: 0.7, beta_2: 0.99}
  discriminator: {name: adam, learning_rate: 2e-3, beta_1: 0, beta_2: 0.99}
schedule:
  total_steps: 6000
  warmup_share: 0.02
  decay_share: 0.7
train:
  batch_per_replica: 4
  average_decay: 0.99
  evaluate_every: 2000
  checkpoint_every: 500
evaluate:
  batch_per_replica: 4
  closing_test: true
  kid: true
