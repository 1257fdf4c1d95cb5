"""The maths of learning. Start with objective.py."""
