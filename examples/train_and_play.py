"""Train on CartPole with Ray's workers, score the saved policy, and play one episode with it."""

from ray_a3c import Config, evaluate, load_policy, make_env, train

result = train(Config(env="CartPole-v1", stop_return=475))
print(f"Trained for {result.summary['env_steps']:,} steps. The run is in {result.run_dir}.")
print(f"Mean return: {evaluate(result.run_dir, episodes=10).return_mean:.1f}")

policy = load_policy(result.run_dir)
env = make_env(result.run_dir)
observation, info = env.reset()
state = None
steps = 0
done = False
while not done:
    action, state = policy.act(observation, state, greedy=True)
    observation, reward, terminated, truncated, info = env.step(action)
    steps += 1
    done = terminated or truncated
print(f"The pole stayed up for {steps} steps.")
