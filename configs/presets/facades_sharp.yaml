# `pairs_sharp` from facade labels to photos, at the size of `facades_small`.
#   shardline run --config=facades_sharp
# Run time and scores: docs/results.md.
base: pairs_sharp
data:
  source: builtin:facades
  size: 128
  input_side: right
model:
  colour_variety: 1
augment:
  enlarge: 1.1171875  # 286 / 256
schedule:
  total_steps: 1400
