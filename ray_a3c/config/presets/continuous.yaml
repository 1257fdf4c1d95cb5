# Envs with Box actions.
initial_std: 0.5  # with more noise HalfCheetah often settles on its back; with less, a robot may learn only to stand
epochs: 8
gamma: 0.995  # Hopper fails with 0.99, which suits Walker2d; Swimmer needs 0.998
gae_lambda: 0.9  # with 0.8 Ant learns sooner, but Hopper follows its critic's errors and falls
critic_lambda: 0.97
entropy_coef: 0.005  # with none, BipedalWalker learns only to stand on two seeds of five
lr: 0.001  # with more, each step of the policy's head is as large as the actions' noise
muon_lr_ratio: 10
