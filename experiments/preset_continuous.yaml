# ray-a3c tune experiments/preset_continuous.yaml: the settings that matter most in the `continuous` preset.
config:
  env: Hopper-v5
  workers: 2
  seed: 100
space:
  env: {grid: [Hopper-v5, HalfCheetah-v5]}
  gamma: {grid: [0.99, 0.995]}
  lr: {grid: [0.001, 0.002]}
