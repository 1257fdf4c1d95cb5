# ray-a3c tune experiments/search.yaml
config:
  env: CartPole-v1
  total_steps: 300000
  stop_return: 475
space:
  lr: {log_uniform: [1e-4, 1e-2]}
  gae_lambda: {uniform: [0.8, 1.0]}
  epochs: {choice: [1, 2, 4]}
samples: 12
scheduler: asha
interval_steps: 30000
