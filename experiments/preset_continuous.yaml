# ray-a3c tune experiments/preset_continuous.yaml: the settings that matter most in the `continuous` preset.
config:
  env: HalfCheetah-v5
  workers: 2
  seed: 100
space:
  lr: {grid: [0.001, 0.002, 0.003]}
  gae_lambda: {grid: [0.8, 0.92]}
