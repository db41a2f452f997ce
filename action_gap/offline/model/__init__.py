"""The `model` learner: a stochastic model of one step, and a value network trained inside it.

Each action's own effect has a separate part in the model, which is held to few weights, as gaps are made of it. The
noise is a logged residual, resized by another network, so that one action or state can be riskier than another.
Categories are drawn independently, so an event that changes several at once is split into parts.
"""

import action_gap.nn  # noqa: F401  (its settings must come before a stored policy's module loads Keras)
