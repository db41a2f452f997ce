"""Judging a policy: against a reference, on held-out rows, and from logs alone."""
