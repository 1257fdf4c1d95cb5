# Envs with Box actions.
envs_per_worker: 8
rollout_length: 64
epochs: 4
lr_schedule: linear
muon_lr_ratio: 10
normalize_advantages: true
