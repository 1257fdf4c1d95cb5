"""The constants of recipes 2 and 3. They are no settings, but a study can replace each to see what it is worth."""

ZERO_VALUE_HEAD = True
"""Before the first reward, a random critic would make advantages out of nothing.

Image networks keep their random head, as Pong has not been shown to learn as well without it.
"""
MIN_ADVANTAGE_STD = 0.01
"""In units of the scaled rewards. Small advantages are noise, which must not be scaled up to unit size."""
MIN_UNREWARDED_STD = 1.0
"""While rewards are rarer than one in `ADVANTAGE_MEMORY` steps, a rollout without any holds just critic errors."""
ADVANTAGE_MEMORY = 1024
"""The advantages' mean and standard deviation are those of about this many recent samples of the whole run."""
WILD_REWARD = 1000.0
"""A reward of this many times both the return's scale and its rollout's other rewards is taken for a glitch."""
STAGGER = True
"""If all episodes have one length, each env's next is cut short at random, so that a batch holds all phases."""
NOISE_MEMORY = 20.0
"""At the start of a run, the noise of Box actions keeps its direction for about this many steps."""
NOISE_MEMORY_STEPS = 200_000
"""By this many steps of the run, or two thirds of a shorter one, each step's noise is independent."""
SPARSE_SHARE = 0.05
"""If more of the steps than this pay a positive reward, the noise does not drift, as that only slows learning."""
WAIT_FOR_UPDATE = True
"""In A3C, a worker's next epoch waits for the update that its last one is part of."""
MOVE_CLIP = True
"""In recipe 3, if other workers' updates overtake a rollout, its epochs clip around the weights of the second."""
MAX_IMPORTANCE = 2.0
"""The most that a sample then counts for."""
