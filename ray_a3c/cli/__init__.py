"""The command line. Large libraries load only inside the command that needs them."""

from ray_a3c.cli.commands import main

__all__ = ["main"]
