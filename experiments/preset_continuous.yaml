# ray-a3c tune experiments/preset_continuous.yaml: the settings that matter most in the `continuous` preset.
config:
  env: Hopper-v5
  workers: 2
  total_steps: 1000000
space:
  env: {grid: [Hopper-v5, HalfCheetah-v5]}
  initial_std: {grid: [0.3, 0.5, 1.0]}
  gamma: {grid: [0.99, 0.995]}
  seed: {grid: [100, 101]}
