# Discrete games with turns or an opponent. Play must stay varied, or each side learns only the other's habits.
# With hidden information, self-play circles round the equilibrium. The cosine's slow end lets it settle.
recipe: 2
total_envs: 64
batch_size: 1024
epochs: 4
model_kwargs: {width: 128}
gamma: 0.99
gae_lambda: 0.95
entropy_coef: 0.12
lr: 0.002
lr_schedule: cosine
normalize_advantages: true
