# Envs with Box actions. With an initial_std of 1, a runner often settles on its back.
# With 0.4 or less and a longer horizon, a robot that can fall learns only to stand.
initial_std: 0.5
recipe: 2
total_envs: 64
batch_size: 2048
epochs: 8
gae_lambda: 0.9
lr: 0.002
lr_schedule: linear
normalize_advantages: true
