# ray-a3c tune experiments/preset_atari.yaml: the settings that matter most in the `atari` preset.
config:
  env: PongNoFrameskip-v4
  workers: 2
  total_steps: 250000
space:
  gae_lambda: {grid: [0.8, 0.92]}
  muon_lr_ratio: {grid: [12, 20]}
  normalize_advantages: {grid: [false, true]}
  seed: {grid: [100, 101]}
