"""The `model` learner: a stochastic model of one step, and a value network trained inside it."""

import action_gap.nn  # noqa: F401  (its settings must come before a stored policy's module loads Keras)
