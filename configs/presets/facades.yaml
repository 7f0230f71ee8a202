# pix2pix as in its paper (Isola et al., 2017), from facade labels to photos.
#   deploy/local.sh --config=facades
# 80,000 steps on one replica: a job for an accelerator. docs/results.md has a short CPU run.
data:
  kind: pairs
  source: builtin:facades
  size: 256
  input_side: right  # It has its own val and test, which are kept as published.
model:
  name: pix2pix
augment:
  enlarge: 1.1171875  # 286 / 256
  flip_horizontal: true
optimizers:
  generator: {name: adam, learning_rate: 2e-4, beta_1: 0.5}
  discriminator: {name: adam, learning_rate: 2e-4, beta_1: 0.5}
schedule:
  epochs: 200
  decay_share: 0.5
train:
  batch_per_replica: 1
  evaluate_every: 2000
  checkpoint_every: 2000
evaluate:
  batch_per_replica: 4
