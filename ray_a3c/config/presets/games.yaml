# Discrete games with turns or an opponent.
total_envs: 64
model_kwargs: {width: 128}
gamma: 0.99
gae_lambda: 0.95
entropy_coef: 0.12  # play must stay varied, or each side learns only the other's habits
lr: 0.002
lr_schedule: cosine  # with hidden information, self-play circles the equilibrium until the rate is low
muon_weight_decay: 0.4
