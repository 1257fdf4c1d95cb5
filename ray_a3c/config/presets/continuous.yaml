# Envs with Box actions. With too much noise, a runner often settles on its back.
# With too little, or with no entropy bonus, a robot that can fall may learn only to stand.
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
target_kl: 0.04
muon_weight_decay: 0.05
normalize_advantages: true
