# ray-a3c tune experiments/preset_classic.yaml: the settings that matter most in the `classic` preset.
config:
  env: LunarLander-v3
  workers: 2
  total_steps: 500000
  stop_return: 200
space:
  total_envs: {grid: [32, 64]}
  batch_size: {grid: [512, 1024]}
  epochs: {grid: [2, 4]}
  seed: {grid: [100, 101]}
