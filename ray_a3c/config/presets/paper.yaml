# Mnih et al. 2016, for Atari. docs/sharing.md says which values the paper leaves open.
frame_size: 84
model: paper
precision: float32
envs_per_worker: 1
rollout_length: 5
epochs: 1
gamma: 0.99
gae_lambda: 1.0
entropy_coef: 0.01
value_coef: 0.25
optimizer: rmsprop
lr: 0.0007
lr_schedule: linear
# The usual 0.1 and 40 are for a loss summed over the 5 steps. This loss is their mean.
optimizer_epsilon: 0.004
max_grad_norm: 8.0
normalize_observations: false
normalize_rewards: false
clip_rewards: true
total_steps: 80000000
