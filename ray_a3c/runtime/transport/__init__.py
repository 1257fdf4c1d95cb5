"""How gradients travel to the learner, and weights back."""
