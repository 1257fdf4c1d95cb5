"""Rejax's PPO on gymnax's envs, compiled as one program, with the settings of its own configs.

It keeps no training episodes, so its score is an evaluation of 128 episodes, for which the clock stands still.
"""

import time

import jax
from protocol import Progress, task
from rejax import PPO

SETTINGS = {
    "CartPole-v1": {
        "num_envs": 5,
        "num_epochs": 5,
        "num_minibatches": 5,
        "learning_rate": 7.5e-4,
        "max_grad_norm": 0.5,
        "agent_kwargs": {"activation": "tanh"},
    },
    "Pendulum-v1": {
        "num_envs": 100,
        "num_epochs": 10,
        "num_minibatches": 10,
        "learning_rate": 1e-3,
        "max_grad_norm": 10,
        "gamma": 0.995,
        "ent_coef": 0.0,
        "normalize_observations": True,
    },
}
REPORT_STEPS = 5000

_, env, seed = task()
ppo = PPO.create(env=env, num_steps=100, **SETTINGS[env])
iterations = max(1, REPORT_STEPS // ppo.iteration_size)
train = jax.jit(lambda state: jax.lax.fori_loop(0, iterations, lambda _, each: ppo.train_iteration(each), state))
evaluate = jax.jit(lambda state: ppo.eval_callback(ppo, state, state.rng)[1].mean())
state = ppo.init_state(jax.random.PRNGKey(seed))
jax.block_until_ready(train(train(state)))  # compiling is start-up, and the first call changes the state's types
progress, seconds = Progress(interval=0), 1e-9
progress(0, 0, None, seconds)
while True:
    started = time.perf_counter()
    state = jax.block_until_ready(train(state))
    seconds += time.perf_counter() - started
    progress(state.global_step, 128, evaluate(state), seconds)
