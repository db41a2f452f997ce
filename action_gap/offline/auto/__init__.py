"""The `auto` learner: a choice among the others, made from the logs alone."""
