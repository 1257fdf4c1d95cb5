"""Running workers and a learner: on Ray under supervision, or in this process."""
