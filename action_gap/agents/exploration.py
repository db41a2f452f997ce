"""How agents choose while they train, in NumPy. Every row gets its own noise.

Each function returns the actions and their log-probabilities [E], or log-densities in the environment's units.
"""

import math
from typing import NamedTuple

import numpy as np

from action_gap.agents.configs import DeterministicConfig
from action_gap.nn.actor_critic import LOG_STD_RANGE, ActionRange
from action_gap.nn.distributions import LOG_ROOT_TWO_PI
from action_gap.policy import best_allowed
from action_gap.spec import DiscreteActions, Spec


class Choice(NamedTuple):
    """Indices [E], or values [E, A] that the environment will clip to its bounds."""

    action: np.ndarray
    log_probability: np.ndarray


def uniform(spec: Spec, count: int, rng: np.random.Generator, allowed: np.ndarray | None = None) -> Choice:
    if allowed is not None:
        return categorical(np.zeros(allowed.shape), rng, allowed)
    if isinstance(spec.actions, DiscreteActions):
        return Choice(rng.integers(spec.actions.count, size=count), np.full(count, -math.log(spec.actions.count)))
    bounds = ActionRange.of(spec)
    actions = bounds.from_unit(rng.uniform(-1, 1, (count, len(bounds.half))))
    return Choice(actions, np.full(count, -np.log(2.0 * bounds.half).sum(dtype=np.float64)))


def epsilon_greedy(
    values: np.ndarray, epsilon: float, rng: np.random.Generator, allowed: np.ndarray | None = None
) -> Choice:
    best, (chance, pick) = best_allowed(values, allowed), rng.random((2, len(values)))
    count = values.shape[1] if allowed is None else allowed.sum(axis=1)
    drawn = (pick * count).astype(np.int64)
    if allowed is not None:
        drawn = (allowed.cumsum(axis=1) > drawn[:, None]).argmax(axis=1)
    actions = np.where(chance < epsilon, drawn, best)
    return Choice(actions, np.log(epsilon / count + (1 - epsilon) * (actions == best)))


def categorical(logits: np.ndarray, rng: np.random.Generator, allowed: np.ndarray | None = None) -> Choice:
    logits = logits if allowed is None else np.where(allowed, logits, -np.inf)
    actions = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return Choice(actions, logits[np.arange(len(logits)), actions] - np.logaddexp.reduce(logits, axis=1))


def gaussian(mean: np.ndarray, log_std: np.ndarray | float, bounds: ActionRange, rng: np.random.Generator) -> Choice:
    """`mean` [E, A] and `log_std` are for actions mapped to [-1, 1]."""
    noise = rng.standard_normal(mean.shape)
    return Choice(bounds.from_unit(mean + np.exp(log_std) * noise), gaussian_log_density(noise, log_std, bounds))


def gaussian_log_density(noise: np.ndarray, log_std: np.ndarray | float, bounds: ActionRange) -> np.ndarray:
    return (-0.5 * noise**2 - (log_std + LOG_ROOT_TWO_PI + np.log(bounds.half))).sum(axis=1)


def squashed(outputs: np.ndarray, bounds: ActionRange, rng: np.random.Generator) -> Choice:
    """`outputs` [E, 2A] are the means and then the log-stds of a Gaussian before its tanh."""
    mean, log_std = outputs[:, : len(bounds.half)], outputs[:, len(bounds.half) :].clip(*LOG_STD_RANGE)
    noise = rng.standard_normal(mean.shape)
    draw = mean + np.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - np.logaddexp(draw, -draw)) + np.log(bounds.half)
    log_density = -0.5 * noise**2 - log_std - LOG_ROOT_TWO_PI - log_slope
    return Choice(bounds.from_unit(np.tanh(draw)), log_density.sum(axis=1))


class OrnsteinUhlenbeck:
    """Exploration noise that drifts: x' = (1 - theta) x + sigma N(0, 1), starting each episode from 0.

    Args:
        theta: How strongly the noise is drawn back to 0 at each step.
        sigma: The spread of each step's new noise.
        rng: The NumPy generator to draw from.
    """

    def __init__(self, theta: float, sigma: float, rng: np.random.Generator) -> None:
        self._theta, self._sigma, self._rng = theta, sigma, rng
        self.latest: np.ndarray | float = 0.0

    def __call__(self, starts: np.ndarray, width: int) -> np.ndarray:
        """The next noise [E, A], for E environments.

        Args:
            starts: True [E] where an environment begins an episode.
            width: A, the number of action dimensions.
        """
        kept = np.where(starts[:, None], 0.0, (1 - self._theta) * self.latest)
        self.latest = kept + self._sigma * self._rng.standard_normal((len(starts), width))
        return self.latest


class ActionNoise:
    """The exploration of a deterministic actor, from its outputs before the tanh."""

    def __init__(self, config: DeterministicConfig, bounds: ActionRange, rng: np.random.Generator) -> None:
        self._log_std, self._bounds, self._rng = math.log(config.noise), bounds, rng
        self._is_gaussian = config.noise_process == "gaussian"
        self.process = OrnsteinUhlenbeck(config.ou_theta, config.noise, rng)

    def __call__(self, outputs: np.ndarray, ages: list[int]) -> Choice:
        if self._is_gaussian:
            return gaussian(np.tanh(outputs), self._log_std, self._bounds, self._rng)
        actions = self._bounds.from_unit(np.tanh(outputs) + self.process(np.equal(ages, 0), outputs.shape[1]))
        return Choice(actions, np.full(len(actions), np.nan))  # it depends on past noise, not on the state alone
