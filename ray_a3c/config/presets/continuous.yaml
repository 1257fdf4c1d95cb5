# Envs with Box actions. With an initial_std of 1, a runner often settles on its back.
# With 0.4 or less and a longer horizon, a robot that can fall learns only to stand.
initial_std: 0.5
recipe: 2
total_envs: 32
batch_size: 1024
epochs: 8
gae_lambda: 0.9
critic_lambda: 0.97
lr: 0.002
lr_schedule: linear
target_kl: 0.03
muon_weight_decay: 0.05
normalize_advantages: true
