# `masks` with the backbone trained too. It is a job for an accelerator.
#   shardline run --config=masks_finetune --source=DIR
base: masks
model:
  name: masks_finetune
  tile: 448
  frozen_share: 0.25
augment:
  crop_area: 0.35
  flip_horizontal: true
  brightness: 0.2
  contrast: 0.2
  saturation: 0.2
optimizers:
  backbone: {name: adam, learning_rate: 2e-5, weight_decay: 0.05}
  filters: {name: muon, learning_rate: 0.03}
  head: {name: adam, learning_rate: 0.01, beta_2: 0.99}
schedule:
  epochs: 60
  least_steps: 1500
  warmup_share: 0.05
