"""Layers, networks, distributions and losses, written in `keras.ops`. What those cannot say is in `runtime`."""

import action_gap.nn.runtime  # noqa: F401  (its settings must come before Keras loads)
