# `photos` with the backbone trained too. It is a job for an accelerator.
#   shardline run --config=photos_finetune --source=DIR
# docs/results.md sets it beside `photos`.
base: photos
model:
  name: photos_finetune
  frozen_share: 0.25
augment:
  crop_area: 0.35
  flip_horizontal: true
  brightness: 0.2
  contrast: 0.2
  saturation: 0.2
optimizers:
  backbone: {name: adam, learning_rate: 2e-5, weight_decay: 0.05}
  head: {name: adam, learning_rate: 1e-3}
schedule:
  epochs: 15
  least_steps: 0
  warmup_share: 0.1
  decay_share: 0.9
train:
  batch_size: 32
  shuffle_megabytes: 256
  clip_norm: 1
  log_every: 25
  evaluate_every: 100
  checkpoint_every: 100
runtime:
  memory_megabytes: 1024
