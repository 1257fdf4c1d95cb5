# Every Atari game. A low lambda keeps later points out of an action's credit.
# With a batch of 256, Pong's policy can narrow before it has learned anything.
frame_size: 42
recipe: 2
total_envs: 32
batch_size: 512
epochs: 4
gae_lambda: 0.8
entropy_coef: 0.003
value_coef: 1.0
lr: 0.001
lr_schedule: linear
muon_lr_ratio: 20
lr_decay_steps: 500000
lr_final_fraction: 0.1
normalize_rewards: false
normalize_advantages: true
clip_rewards: true
total_steps: 10000000
