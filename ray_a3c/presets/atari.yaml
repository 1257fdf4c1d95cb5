# Every Atari game.
frame_size: 42
envs_per_worker: 8
rollout_length: 64
epochs: 4
gae_lambda: 0.92
entropy_coef: 0.001
lr: 0.001
lr_schedule: linear
muon_lr_ratio: 20
lr_decay_steps: 500000
lr_final_fraction: 0.1
normalize_rewards: false
clip_rewards: true
total_steps: 10000000
