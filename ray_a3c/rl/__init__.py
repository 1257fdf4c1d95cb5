"""The algorithm: worker, learner and ledger, as plain classes that know nothing of Ray."""
