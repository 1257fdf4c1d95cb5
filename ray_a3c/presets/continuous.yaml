# Envs with Box actions. With a discount of 0.99, a robot that can fall learns to trade the fall for speed.
# With an initial_std of 0.25, it often learns only to stand.
envs_per_worker: 8
rollout_length: 128
epochs: 4
gamma: 0.995
lr: 0.002
lr_schedule: linear
normalize_advantages: true
