# ray-a3c tune experiments/preset_continuous.yaml: the search behind the `continuous` preset.
config:
  env: HalfCheetah-v5
  workers: 0
  seed: 100
  total_steps: 400000
  lr_decay_steps: 1000000
  gamma: 0.99
  lr: 0.003
  muon_lr_ratio: 4
space:
  gae_lambda: {grid: [0.8, 0.9]}
