"""Find out whether a setting matters: train each value on several seeds, and compare the groups."""

from ray_a3c import Config, compare, train

config = Config(env="CartPole-v1", workers=0, total_steps=20_000)
run_dirs = [train(config.replace(epochs=epochs, seed=seed)).run_dir for epochs in (1, 4) for seed in range(3)]

comparison = compare(run_dirs)
for group in comparison.groups:
    low, high = group.interval
    print(f"{group.label}: {group.iqm:.0f} (95% interval: {low:.0f} to {high:.0f})")
