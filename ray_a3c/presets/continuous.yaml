# Envs with Box actions.
envs_per_worker: 8
rollout_length: 64
epochs: 4
gae_lambda: 0.92
lr: 0.002
lr_schedule: linear
muon_lr_ratio: 4
normalize_advantages: true
