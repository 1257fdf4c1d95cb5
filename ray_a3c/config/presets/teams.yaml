# Several agents that move at once.
initial_std: 0.5
total_envs: 128
gamma: 0.95  # the others' moves make returns noisy, and with 0.99 the critic of a game that never terminates can diverge
gae_lambda: 0.9
entropy_coef: 0.003
lr: 0.003
muon_lr_ratio: 7
muon_weight_decay: 0.4
