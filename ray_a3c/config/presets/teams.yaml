# Several agents that move at once. Each one's return is noisy with the others' moves, so the horizon is short.
# With a gamma of 0.99, the critic of a game that only ends by its time limit can diverge.
initial_std: 0.5
recipe: 2
total_envs: 128
batch_size: 1024
epochs: 4
gamma: 0.95
gae_lambda: 0.9
entropy_coef: 0.003
lr: 0.003
lr_schedule: linear
lr_final_fraction: 0.1
muon_lr_ratio: 7
normalize_advantages: true
