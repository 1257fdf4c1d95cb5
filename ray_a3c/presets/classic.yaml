# Envs with discrete actions, other than Atari.
envs_per_worker: 32
rollout_length: 32
epochs: 3
entropy_coef: 0.01
lr: 0.003
normalize_advantages: true
