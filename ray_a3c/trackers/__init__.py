"""Callbacks that send a run's settings and reports to an experiment tracker."""

from ray_a3c.trackers.mlflow import MLflow
from ray_a3c.trackers.wandb import WandB

__all__ = ["MLflow", "WandB"]
