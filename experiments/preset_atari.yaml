# ray-a3c tune experiments/preset_atari.yaml: the `atari` preset's variations on Pong with sticky actions.
config:
  env: ALE/Pong-v5
  workers: 2
  total_steps: 600000
  gae_lambda: 0.9
space:
  muon_lr_ratio: {grid: [15, 30]}
  normalize_advantages: {grid: [false, true]}
  seed: {grid: [100]}
