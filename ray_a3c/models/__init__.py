"""Networks, their statistics, and trained policies."""
