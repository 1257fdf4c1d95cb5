# Envs with discrete actions, other than Atari.
recipe: 3
total_envs: 32
batch_size: 1024
epochs: 4
gamma: 0.995
gae_lambda: 0.98
entropy_coef: 0.003
lr: 0.003
lr_schedule: linear
lr_final_fraction: 0.1
muon_lr_ratio: 7
muon_weight_decay: 0.05
normalize_advantages: true
