# Envs with discrete actions, other than Atari.
envs_per_worker: 16
rollout_length: 64
epochs: 4
gamma: 0.995
gae_lambda: 0.98
entropy_coef: 0.003
lr: 0.003
lr_schedule: linear
lr_final_fraction: 0.1
muon_lr_ratio: 7
normalize_advantages: true
