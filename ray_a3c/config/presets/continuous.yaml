# Envs with Box actions. With an initial_std of 1, a runner often settles on its back.
# With 0.4 or less, or with no entropy bonus, a robot that can fall may learn only to stand.
# With a lambda of 0.8 many joints learn sooner, but a policy that must balance chases its critic's errors.
initial_std: 0.5
recipe: 3
total_envs: 32
batch_size: 1024
epochs: 8
gamma: 0.995
gae_lambda: 0.9
critic_lambda: 0.97
entropy_coef: 0.005
lr: 0.002
lr_schedule: linear
target_kl: 0.06
muon_weight_decay: 0.05
normalize_advantages: true
