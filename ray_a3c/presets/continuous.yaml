# Envs with Box actions. With an initial_std of 1, a runner often settles on its back.
# With 0.4 or less and a longer horizon, a robot that can fall learns only to stand.
initial_std: 0.5
envs_per_worker: 32
rollout_length: 64
epochs: 8
gae_lambda: 0.9
lr: 0.002
lr_schedule: linear
normalize_advantages: true
