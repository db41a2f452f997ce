"""Operators on a table Q [S, A]. V is the largest Q of a state, and the shortfall G is V - Q."""

import math

import numpy as np
from scipy.special import logsumexp

from action_gap.options import BELOW_ONE, COUNT, POSITIVE
from action_gap.tabular.mdp import MDP


def bellman(mdp: MDP, q: np.ndarray) -> np.ndarray:
    """The table after one Bellman backup: TQ = r + gamma E V(s').

    Args:
        mdp: The problem.
        q: The current action values [S, A].
    """
    return mdp.rewards + mdp.discounts * mdp.expected(q.max(axis=1))


def hold(mdp: MDP, q: np.ndarray) -> np.ndarray:
    """The table after one backup that keeps taking the same action: HQ = r + gamma E Q(s', a).

    Args:
        mdp: The problem.
        q: The current action values [S, A].
    """
    return mdp.rewards + mdp.discounts * mdp.expected(q)


def advantage_learning(mdp: MDP, q: np.ndarray, alpha: float) -> np.ndarray:
    """The table TQ - alpha G(s, a), which widens gaps by 1 / (1 - alpha) (Bellemare et al. 2016).

    Args:
        mdp: The problem.
        q: The current action values [S, A].
        alpha: The share of the shortfall to subtract, from 0 up to, but not including, 1.
    """
    return bellman(mdp, q) - BELOW_ONE.check("alpha", alpha) * _shortfall(q)


def persistent_advantage_learning(mdp: MDP, q: np.ndarray, alpha: float) -> np.ndarray:
    """The table that has the larger of `advantage_learning` and `hold` in each cell (Bellemare et al. 2016).

    Args:
        mdp: The problem.
        q: The current action values [S, A].
        alpha: The share of the shortfall to subtract, from 0 up to, but not including, 1.
    """
    return np.maximum(advantage_learning(mdp, q, alpha), hold(mdp, q))


def sampled_persistent_advantage_learning(mdp: MDP, q: np.ndarray, alpha: float) -> np.ndarray:
    """The table TQ - alpha E min(G(s, a), G(s', a)): the form that can be learned from single transitions.

    Args:
        mdp: The problem.
        q: The current action values [S, A].
        alpha: The share of the shortfall to subtract, from 0 up to, but not including, 1.
    """
    shortfall, moves = _shortfall(q), mdp.transitions.tocoo()
    state, action = np.divmod(moves.row, q.shape[1])
    smaller = np.minimum(shortfall[state, action], shortfall[moves.col, action])
    mean = np.bincount(moves.row, moves.data * smaller, minlength=q.size).reshape(q.shape)
    return bellman(mdp, q) - BELOW_ONE.check("alpha", alpha) * mean


def consistent(mdp: MDP, q: np.ndarray) -> np.ndarray:
    """The table after a backup from Q(s, a), not V(s), where the state does not change (Bellemare et al. 2016).

    Args:
        mdp: The problem.
        q: The current action values [S, A].
    """
    pairs = np.arange(q.size)
    stays = np.asarray(mdp.transitions[pairs, pairs // q.shape[1]]).reshape(q.shape)
    return bellman(mdp, q) - mdp.discounts * stays * _shortfall(q)


def munchausen(mdp: MDP, q: np.ndarray, alpha: float = 0.9, tau: float = 0.03, l0: float = -math.inf) -> np.ndarray:
    """The table r + alpha max(Q - L(s), l0) + gamma E L(s'), with L = tau logsumexp(Q / tau) (Vieillard et al. 2020).

    Args:
        mdp: The problem.
        q: The current action values [S, A].
        alpha: The weight of the added term, from 0 up to, but not including, 1.
        tau: The temperature of the soft maximum, in reward units.
        l0: The floor of Q - L, which is 0 or less.
    """
    soft_value = POSITIVE.check("tau", tau) * logsumexp(q / tau, axis=1)
    bonus = BELOW_ONE.check("alpha", alpha) * np.maximum(q - soft_value[:, None], l0)
    return mdp.rewards + bonus + mdp.discounts * mdp.expected(soft_value)


def persistent_fqi(mdp: MDP, q: np.ndarray, k: int) -> np.ndarray:
    """The table after one cycle of `bellman` and then `hold`. It solves `mdp.repeated(k)` (Metelli et al. 2020).

    Args:
        mdp: The problem.
        q: The current action values [S, A].
        k: The number of backups in the cycle, which is the number of steps for which an action is held.
    """
    q = bellman(mdp, q)
    for _ in range(COUNT.check("k", k) - 1):
        q = hold(mdp, q)
    return q


def advantage_updating(q: np.ndarray, dt: float) -> tuple[np.ndarray, np.ndarray]:
    """Split Q into V [S] and A [S, A], with Q = V + dt A and max A = 0 (Tallec et al. 2019).

    Advantage updating keeps Bellman's fixed point, so its solution is this split of `solve(mdp)`.

    Args:
        q: Action values [S, A].
        dt: The length of a time step.
    """
    return q.max(axis=1), -_shortfall(q) / POSITIVE.check("dt", dt)


def _shortfall(q: np.ndarray) -> np.ndarray:
    return q.max(axis=1, keepdims=True) - q
