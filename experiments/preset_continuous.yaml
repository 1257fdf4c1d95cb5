# ray-a3c tune experiments/preset_continuous.yaml: the settings that matter most in the `continuous` preset.
config:
  env: Hopper-v5
  workers: 2
  total_steps: 400000
  lr_decay_steps: 1000000
space:
  env: {grid: [Hopper-v5, HalfCheetah-v5]}
  initial_std: {grid: [0.25, 0.5, 1.0]}
  gae_lambda: {grid: [0.9, 0.95]}
  seed: {grid: [100, 101]}
