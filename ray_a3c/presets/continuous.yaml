# Envs with Box actions. With a discount of 0.99, a robot that can fall learns to trade the fall for speed.
# With wider exploration at the start, a runner often settles on a poor gait.
initial_std: 0.25
envs_per_worker: 8
rollout_length: 128
epochs: 4
gamma: 0.995
lr: 0.002
lr_schedule: linear
normalize_advantages: true
