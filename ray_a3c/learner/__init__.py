"""The learner: it applies gradients, keeps the ledger, and reports. Nothing here imports Ray."""
