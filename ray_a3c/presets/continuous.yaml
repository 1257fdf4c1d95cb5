# Envs with Box actions.
envs_per_worker: 8
rollout_length: 32
gae_lambda: 0.95
entropy_coef: 0.0
lr: 0.001
lr_schedule: linear
total_steps: 1000000
