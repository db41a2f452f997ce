"""Every Bellman operator of the neural learners, in reward units, and then the learners that iterate them.

An operator takes the target network's values at the states and at the next states, [B, A] each, and the
`Transitions`, and returns targets [B]. V is a state's largest value, and the shortfall G is V - Q.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import action_gap.nn  # noqa: F401  (its settings must come before Keras loads)

# isort: split
from keras import ops

from action_gap.data.masks import varies_within_states
from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.errors import DivergenceError, UsageError, with_flags
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import taken
from action_gap.offline.attempts import fit_values
from action_gap.offline.bootstrap import BootstrapLearner, Operator
from action_gap.offline.configs import AdvantageConfig, BootstrapConfig, DauConfig, FqiConfig, MunchausenConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import CAVEATS, Objective

__all__ = ["advantage_learning", "bellman", "munchausen", "persistent_advantage_learning", "shortfall", "taken"]

# A temperature above this share of the rewards' spread outweighs them.
_WARM = 0.5


def bellman(values: Tensor, next_values: Tensor, batch: Transitions) -> Tensor:
    """The operator of fitted max-Q iteration. It returns the targets TQ = r + gamma V(s'), [B].

    Args:
        values: The target network's values [B, A] at the states.
        next_values: Its values [B, A] at the next states.
        batch: The rows.
    """
    return batch.reward + batch.discount * ops.max(next_values, axis=1)


def shortfall(values: Tensor, actions: Tensor) -> Tensor:
    """How far [B] each action's value is below the best: G(s, a) = V(s) - Q(s, a).

    Args:
        values: Action values [B, A].
        actions: An index [B] for each row.
    """
    return ops.max(values, axis=1) - taken(values, actions)


def advantage_learning(alpha: float) -> Operator:
    """The operator whose target is TQ - alpha G(s, a) (Baird 1999; Bellemare et al. 2016).

    Args:
        alpha: The share of the shortfall to subtract, from 0 up to, but not including, 1.
    """

    def operator(values: Tensor, next_values: Tensor, batch: Transitions) -> Tensor:
        return bellman(values, next_values, batch) - alpha * shortfall(values, batch.action)

    return operator


def persistent_advantage_learning(alpha: float) -> Operator:
    """The operator whose target is TQ - alpha min(G(s, a), G(s', a)), the sampled form (Bellemare et al. 2016).

    Args:
        alpha: The share of the shortfall to subtract, from 0 up to, but not including, 1.
    """

    def operator(values: Tensor, next_values: Tensor, batch: Transitions) -> Tensor:
        # After termination every action is worth 0, so none falls short.
        later = ops.where(batch.discount > 0, shortfall(next_values, batch.action), 0.0)
        return bellman(values, next_values, batch) - alpha * ops.minimum(shortfall(values, batch.action), later)

    return operator


def munchausen(alpha: float, tau: float, l0: float) -> Operator:
    """The operator whose target is r + alpha max(Q(s, a) - L(s), l0) + gamma L(s') (Vieillard et al. 2020).

    L is the soft maximum, tau logsumexp(Q / tau).

    Args:
        alpha: The weight of the added term, from 0 up to, but not including, 1.
        tau: The temperature of the soft maximum, in reward units.
        l0: The floor of Q - L, which is 0 or less.
    """

    def softness(values: Tensor) -> Tensor:
        """L - V. Taken on the differences, which float32 holds well."""
        differences = values - ops.max(values, axis=1, keepdims=True)
        return tau * ops.log(ops.sum(ops.exp(differences / tau), axis=1))

    def operator(values: Tensor, next_values: Tensor, batch: Transitions) -> Tensor:
        log_policy = ops.maximum(-shortfall(values, batch.action) - softness(values), float(l0))
        soft_value = ops.max(next_values, axis=1) + softness(next_values)
        return batch.reward + alpha * log_policy + batch.discount * soft_value

    return operator


def fit_operator(
    config: BootstrapConfig, memory: Memory, train: Train, operator: Operator, objective: Objective, **head: Any
) -> Fitted:
    fitted = fit_values(config, memory, train, partial(BootstrapLearner, operator=operator), objective, **head)
    return replace(fitted, warnings=fitted.warnings + _widening_warnings(objective, memory))


def _widening_warnings(objective: Objective, memory: Memory) -> list[str]:
    """A network sees no mask, so it mixes an action's shortfalls under all the masks that its state has."""
    goes_on = memory.usable & ~memory.terminated
    if not objective.alpha or memory.next_allowed is None or not goes_on.any():
        return []
    if not varies_within_states(memory.next_observations[goes_on], memory.next_allowed[goes_on]):
        return []
    return [
        f"The same state allows different actions at different times, which biases the values of {objective.operator}. "
        "Use --algo fqi, or import the flags with --obs too."
    ]


def fit_fqi(config: FqiConfig, memory: Memory, train: Train) -> Fitted:
    """Fitted max-Q iteration (Ernst et al. 2005; Riedmiller 2005), or the same loop around a user's operator."""
    if config.operator is None:
        return fit_operator(config, memory, train, bellman, Objective(operator="bellman", gamma=config.gamma))
    if not callable(config.operator):
        raise UsageError("operator must be a function of (values, next_values, transitions) that returns targets.")
    name = f"custom:{config.to_json()['operator']}"
    # The rewards set no bound on what an unknown operator may make of them.
    objective = Objective(operator=name, gamma=config.gamma, slack=math.inf, caveat=CAVEATS["custom"])
    try:
        return fit_operator(config, memory, train, config.operator, objective)
    except DivergenceError as error:
        if memory.allowed is None:
            raise
        raise DivergenceError(
            f"{with_flags(error)} Check too that your operator bears values of -inf, which forbidden and "
            "unsupported actions have. With min_support=0, no action is unsupported."
        ) from error


def fit_al(config: AdvantageConfig, memory: Memory, train: Train) -> Fitted:
    """Advantage learning, which widens gaps by 1 / (1 - alpha)."""
    objective = Objective(operator="al", gamma=config.gamma, alpha=config.alpha)
    return fit_operator(config, memory, train, advantage_learning(config.alpha), objective)


def fit_pal(config: AdvantageConfig, memory: Memory, train: Train) -> Fitted:
    """Persistent advantage learning, which widens gaps by at most 1 / (1 - alpha)."""
    objective = Objective(operator="pal", gamma=config.gamma, alpha=config.alpha, caveat=CAVEATS["pal"])
    return fit_operator(config, memory, train, persistent_advantage_learning(config.alpha), objective)


def fit_munchausen(config: MunchausenConfig, memory: Memory, train: Train) -> Fitted:
    """Munchausen Q-learning: advantage learning on soft values, with the widening capped."""
    operator = munchausen(config.alpha, config.tau, config.l0)
    largest_entropy = config.tau * math.log(memory.spec.discrete_actions("This learner").count)
    objective = Objective(
        operator="munchausen", gamma=config.gamma, alpha=config.alpha, clip=-config.l0, slack=largest_entropy
    )
    fitted = fit_operator(config, memory, train, operator, objective)
    if not 0 < (spread := float(memory.rewards.std())) < config.tau / _WARM:
        return fitted
    warning = (
        f"--tau is in reward units, and {config.tau:g} is large beside these rewards' spread of {spread:.3g}, so the "
        f"gaps are those of a nearly random policy. Try --tau {0.03 * spread:.2g} --l0 {-spread:.2g}."
    )
    return replace(fitted, warnings=[*fitted.warnings, warning])


def fit_dau(config: DauConfig, memory: Memory, train: Train) -> Fitted:
    """Deep advantage updating (Tallec et al. 2019): Bellman's target, for a network that gives Q = V + dt A."""
    return fit_operator(config, memory, train, bellman, Objective(operator="dau", gamma=config.gamma), dt=config.dt)
