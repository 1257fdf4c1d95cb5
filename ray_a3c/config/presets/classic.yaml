# Envs with discrete actions, other than Atari.
gamma: 0.995
gae_lambda: 0.98  # with 0.9, LunarLander needs twice the steps
entropy_coef: 0.003
lr: 0.003
lr_final_fraction: 0.1
muon_lr_ratio: 7
