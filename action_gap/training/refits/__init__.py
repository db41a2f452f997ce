"""Fitting a learner again and again to halves of the episodes, and making one policy of those members."""
