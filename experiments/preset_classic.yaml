# ray-a3c tune experiments/preset_classic.yaml: a search around the `classic` preset, on seeds kept for tuning.
config:
  env: LunarLander-v3
  workers: 2
  total_steps: 500000
  stop_return: 200
  muon_lr_ratio: 3
space:
  lr: {grid: [0.008, 0.016]}
  seed: {grid: [100, 101]}
