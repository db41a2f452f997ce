"""The policies that fill datasets. All chance in an episode comes from that episode's own generator."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from action_gap.errors import DataError
from action_gap.policy import best_allowed
from action_gap.spec import ContinuousActions, DiscreteActions, Spec

# Which episodes [B] of the wave are asking, their features [B, D] and any mask [B, A], to stored actions.
Greedy = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]

_BUMPS = 20
_HIDDEN = 64
_NOISE_BLOCK = 64
# What a normal distribution keeps of its spread when cut at two standard deviations.
_TRUNCATED_SPREAD = 0.87962566103423978


class Behaviour:
    """Epsilon-greedy choices, with their probabilities, for one wave of episodes. No `greedy` means uniform.

    With a `spread`, in half ranges, a continuous choice is drawn from a Gaussian around the greedy action.
    """

    def __init__(
        self,
        spec: Spec,
        generators: Sequence[np.random.Generator],
        greedy: Greedy | None,
        epsilon: float,
        spread: float = 0.0,
    ) -> None:
        self._space = spec.actions
        self._generators = generators
        self._greedy = greedy
        self._epsilon = 1.0 if greedy is None else epsilon
        self._spread = spread
        self._noise: list[np.ndarray] = []

    def __call__(
        self, rows: np.ndarray, decision: int, features: np.ndarray, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        space, epsilon = self._space, self._epsilon
        noise = self._noise_at(decision)[rows] if epsilon or self._spread else None
        if isinstance(space, DiscreteActions):
            best = self._greedy(rows, features, allowed) if self._greedy else np.zeros(len(rows), np.int64)
            action, count = best, space.count if allowed is None else allowed.sum(axis=1)
            if noise is not None:
                drawn = (noise[:, 1] * count).astype(np.int64)
                if allowed is not None:
                    drawn = (allowed.cumsum(axis=1) > drawn[:, None]).argmax(axis=1)
                action = np.where(noise[:, 0] < epsilon, drawn, best)
            return action, epsilon / count + (1 - epsilon) * (action == best)
        # A greedy continuous action is a point mass, which has no density.
        density = np.full(len(rows), np.nan)
        if noise is None and self._greedy:
            return self._greedy(rows, features, None), density
        assert noise is not None
        low, high = _finite_bounds(space)
        action = np.clip(low + noise[:, 1:] * (high - low), low, high).astype(np.float32)
        uniform_density = 1 / np.prod(high - low, dtype=np.float64)
        if not self._greedy or epsilon == 1:
            return action, np.full(len(rows), uniform_density)
        is_random, best = noise[:, :1] < epsilon, self._greedy(rows, features, None)
        if not self._spread:
            return np.where(is_random, action, best), density
        from scipy.stats import truncnorm  # slow to import, and rarely needed

        # Truncated and not clipped, which would pile probability onto the bounds and leave no density there.
        centre, std = best.astype(np.float64), self._spread * (high - low).astype(np.float64) / 2
        shape = ((low - centre) / std, (high - centre) / std, centre, std)
        action = np.where(is_random, action, np.clip(truncnorm.ppf(noise[:, 1:], *shape).astype(np.float32), low, high))
        return action, epsilon * uniform_density + (1 - epsilon) * truncnorm.pdf(action, *shape).prod(axis=1)

    def _noise_at(self, decision: int) -> np.ndarray:
        """Uniform numbers [E, width], the same whenever asked, so that counterfactuals share the log's luck."""
        width = 1 + (1 if isinstance(self._space, DiscreteActions) else len(self._space.names))
        while len(self._noise) <= decision:
            self._noise.extend(np.stack([rng.random((_NOISE_BLOCK, width)) for rng in self._generators], axis=1))
        return self._noise[decision]


class Chances(Behaviour):
    """Discrete actions drawn by the `chances` [B, A] that a function gives for features [B, D], or else by epsilon."""

    def __init__(
        self,
        spec: Spec,
        generators: Sequence[np.random.Generator],
        chances: Callable[[np.ndarray], np.ndarray],
        epsilon: float,
    ) -> None:
        super().__init__(spec, generators, None, epsilon)
        self._chances, self._epsilon = chances, epsilon

    def __call__(
        self, rows: np.ndarray, decision: int, features: np.ndarray, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        chances = self._chances(features)
        uniform = 1 / chances.shape[1] if allowed is None else allowed / allowed.sum(axis=1, keepdims=True)
        chances = (1 - self._epsilon) * chances + self._epsilon * uniform
        totals = chances.cumsum(axis=1)
        action = (totals > self._noise_at(decision)[rows, :1] * totals[:, -1:]).argmax(axis=1)
        return action, chances[np.arange(len(rows)), action]


def _finite_bounds(space: ContinuousActions) -> tuple[np.ndarray, np.ndarray]:
    if not np.isfinite(space.bounds).all():
        raise DataError("Random behaviour needs bounded actions, and this environment's are unbounded.")
    return space.bounds


class RandomNetworks:
    """A fresh greedy network per episode: soft-hot features, 64 ReLU units, Glorot-normal weights, no biases."""

    def __init__(
        self, spec: Spec, generators: Sequence[np.random.Generator], bounds: np.ndarray, variance: np.ndarray
    ) -> None:
        self._spec = spec
        self._real = [index for index, feature in enumerate(spec.features) if not feature.categories]
        low, high = bounds[self._real].T
        margin = 0.05 * (high - low)
        self._centres = np.linspace(low - margin, high + margin, _BUMPS, axis=1, dtype=np.float32)
        self._variance = variance[self._real, None].astype(np.float32)
        inputs = sum(feature.categories or _BUMPS for feature in spec.features)
        outputs = spec.actions.count if isinstance(spec.actions, DiscreteActions) else len(spec.actions.names)
        self._first = np.stack([_glorot_normal(rng, inputs, _HIDDEN) for rng in generators])
        self._second = np.stack([_glorot_normal(rng, _HIDDEN, outputs) for rng in generators])

    def __call__(self, rows: np.ndarray, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        features = features.reshape(len(rows), -1)
        bumps = np.exp(-((features[:, self._real, None] - self._centres) ** 2) / self._variance)
        inputs = [bumps.reshape(len(rows), -1)]
        for feature, values in zip(self._spec.features, features.T, strict=True):
            if feature.categories:
                inputs.append((values[:, None] == feature.start + np.arange(feature.categories)).astype(np.float32))
        asking = slice(None) if len(rows) == len(self._first) else rows  # a slice copies no weights
        hidden = np.maximum(np.hstack(inputs)[:, None] @ self._first[asking], 0)
        outputs = (hidden @ self._second[asking])[:, 0]
        if isinstance(self._spec.actions, DiscreteActions):
            return best_allowed(outputs, allowed)
        low, high = _finite_bounds(self._spec.actions)
        return np.clip(low + (np.tanh(outputs) + 1) / 2 * (high - low), low, high)


def _glorot_normal(rng: np.random.Generator, inputs: int, outputs: int) -> np.ndarray:
    """As Keras draws it: a normal cut at two standard deviations, with variance 2 / (inputs + outputs)."""
    draws = np.empty(0, np.float32)
    while len(draws) < inputs * outputs:
        more = rng.standard_normal(int(1.1 * inputs * outputs) + 8, np.float32)
        draws = np.concatenate([draws, more[np.abs(more) <= 2]])
    spread = math.sqrt(2 / (inputs + outputs)) / _TRUNCATED_SPREAD
    return draws[: inputs * outputs].reshape(inputs, outputs) * spread
