"""Seeded dense layers."""

from collections.abc import Sequence

import numpy as np

from action_gap.nn.dense import Dense, Glorot, Uniform


def dense_layers(
    hidden: Sequence[int], outputs: int, activation: str, seed: int, wide_start: bool = False
) -> list[Dense]:
    """Hidden layers and a linear output, each with its own seed.

    With `wide_start` the first layer's kinks begin spread over standardised inputs, not all at the origin.
    """
    seeds = iter(np.random.default_rng(seed).integers(2**31, size=len(hidden) + 2).tolist())
    layers = []
    for index, units in enumerate([*hidden, outputs]):
        wide = wide_start and index == 0
        layers.append(
            Dense(
                units,
                activation if index < len(hidden) else None,
                kernel_initializer=Glorot(3.0 if wide else 1.0, next(seeds)),
                bias_initializer=Uniform(1.0, next(seeds)) if wide else "zeros",
                name=f"hidden{index + 1}" if index < len(hidden) else "output",
            )
        )
    return layers
