# Mnih et al. 2016, for Atari. Every value that affects learning is stated, so that no default can change it.
# docs/sharing.md says which values the paper leaves open.
frame_size: 84
model: paper
recurrent: none
initial_std: 1.0
precision: float32

# Each worker has one env, and each of its gradients is an update.
total_envs: null
batch_size: null
envs_per_worker: 1
rollout_length: 5
epochs: 1
gradients_per_update: 1
sum_on_nodes: false
max_staleness: null

gamma: 0.99
gae_lambda: 1.0
critic_lambda: null
entropy_coef: 0.01
value_coef: 0.25
normalize_observations: false
normalize_rewards: false
normalize_advantages: false
clip_rewards: true

optimizer: rmsprop
lr: 0.0007
lr_schedule: linear
lr_decay_steps: null
lr_final_fraction: 0.0
target_kl: null
# The usual 0.1 and 40 are for a loss summed over the 5 steps. This loss is their mean.
optimizer_epsilon: 0.004
max_grad_norm: 8.0
total_steps: 80000000
