# Envs with discrete actions, other than Atari.
gamma: 0.995
gae_lambda: 0.98  # with 0.9, LunarLander needs twice the steps
entropy_coef: 0.003
lr: 0.003
muon_lr_ratio: 7
