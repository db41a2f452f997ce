"""Taking a constant out of the rewards before a learner sees them, so that it never meets single precision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.value_range import is_far_from_zero, value_level
from action_gap.offline.earnings import undiscounted_share

# Of a reward's seven digits in float32, a constant this many times its spread leaves too few for values and gaps.
_SWAMPING = 1000


@dataclass(frozen=True)
class Centering:
    """Lowering each row's reward by its `share` of `level` lowers every value by `offset`, and changes no gap."""

    level: float
    share: Callable[[Memory], np.ndarray]
    offset: float
    caveats: tuple[str, ...] = ()

    def __call__(self, memory: Memory) -> Memory:
        return _with_rewards(memory, memory.rewards - self.level * self.share(memory))


def centering_for(memory: Memory, gamma: float, horizon: float | None) -> Centering | None:
    """For optimal values or, with a `horizon`, for sums of that many rewards. None if they are best left alone."""
    if horizon is None:
        offset = value_level(memory.transitions(gamma))
        return Centering(offset, partial(undiscounted_share, gamma=gamma), offset) if offset else None
    share = partial(_discounted_steps, gamma=gamma)
    steps = share(memory)
    constant = float(memory.rewards.sum() / steps.sum())
    remainders = memory.rewards - constant * steps
    if not is_far_from_zero(memory.rewards.mean(), remainders):
        return None
    summed = _with_rewards(memory, steps).returns(gamma, horizon)
    if not len(summed := summed[~np.isnan(summed)]):
        return None
    if np.ptp(summed) == 0:
        return Centering(constant, share, constant * float(summed[0]))
    if memory.terminated.any() or np.ptp(memory.rewards / steps) == 0:  # then an episode's length is what counts
        return None
    caveat = (
        f"Rewards stay near {constant:.6g} a step, and sums stop where episodes were cut, which would drown the gaps. "
        f"So every value counts that constant for the average of {summed.mean():.4g} discounted steps. Pass "
        "--no-guards to fit the sums as they are."
    )
    return Centering(constant, share, constant * float(summed.mean()), (caveat,))


def precision_warnings(memory: Memory, centering: Centering) -> list[str]:
    """For a network that is given the rewards as they are."""
    centered = centering(memory).rewards
    taken, spread = float(np.mean(memory.rewards - centered)), float(centered.std())
    if not 0 < _SWAMPING * spread < abs(taken):
        return []
    return [
        f"Rewards vary by only {spread:.3g} around {taken:.6g}, and this fit takes them as they are, so its gaps are "
        "lost in rounding. Subtract that constant from the rewards."
    ]


def _discounted_steps(memory: Memory, gamma: float) -> np.ndarray:
    """What a reward of 1 a step adds up to in each row."""
    return memory.durations.astype(np.float64) if gamma == 1 else (1 - gamma**memory.durations) / (1 - gamma)


def _with_rewards(memory: Memory, rewards: np.ndarray) -> Memory:
    return Memory(replace(memory._columns, reward=rewards), memory.spec, memory.metadata)
