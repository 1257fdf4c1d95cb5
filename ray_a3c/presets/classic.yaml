# Envs with discrete actions, other than Atari.
envs_per_worker: 16
rollout_length: 32
gae_lambda: 0.95
entropy_coef: 0.005
lr: 0.001
total_steps: 1000000
