# Every Atari game. Tuned on Pong and Breakout.
frame_size: 42
batch_size: 512  # with 256, Pong's entropy can collapse before it has learned anything
gae_lambda: 0.8  # Breakout wants it low, to keep later points out of an action's credit; Pong wants it higher
entropy_coef: 0.003
value_coef: 1.0
lr: 0.0005  # with twice as much, each step of the heads is so large that some seeds start slowly
muon_lr_ratio: 30
muon_weight_decay: 0.4
normalize_rewards: false
clip_rewards: true
total_steps: 10000000
