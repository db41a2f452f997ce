"""How far to trust a state-action pair's mean outcome against its state's, judged from the logs (empirical Bayes)."""

import numpy as np

from action_gap.tabular.logged import LoggedProblem

# A pair's noise is estimated from its own visits, and this many imagined ones with the noise of all pairs.
_IMAGINED_VISITS = 4
# In standard errors. A clear difference survives, even where most actions are alike.
_FURTHEST_MOVE = 3
# Of the noise's variance. Where the logs show no difference between actions, they are still ranked and not tied.
_LEAST_SIGNAL = 1e-3


def state_means(problem: LoggedProblem, by_pair: np.ndarray) -> np.ndarray:
    """For each pair [P], the mean over all the visits to its state."""
    return np.bincount(problem.pair_state, problem.share_of_state * by_pair)[problem.pair_state]


def trust_in_pairs(problem: LoggedProblem, outcomes: np.ndarray) -> np.ndarray:
    """The weight [P] of each pair's own mean of `outcomes` [N]: signal over signal plus noise, so 1 without noise."""
    visits, means = problem.visits, problem.pair_means(outcomes)
    squares, pooled = _squares(problem, outcomes)
    others = 1 - problem.share_of_state
    if not pooled or not others.any():
        return np.ones(len(visits))
    noise = (squares + _IMAGINED_VISITS * pooled) / (visits - 1 + _IMAGINED_VISITS)
    differences = np.abs(means - state_means(problem, means))
    # The variance of true values among a state's actions is what the differences have beyond their noise.
    signal = max((visits @ differences**2 - noise @ others) / (visits @ others), _LEAST_SIGNAL * pooled)
    furthest = _FURTHEST_MOVE * np.sqrt(noise / visits)
    return np.maximum(signal / (signal + noise / visits), 1 - furthest / np.maximum(differences, furthest))


def unseen_variance(problem: LoggedProblem, outcomes: np.ndarray) -> np.ndarray:
    """What the imagined visits add to the variance [P] of each pair's mean. A few real ones may agree by luck."""
    return _squares(problem, outcomes)[1] * _IMAGINED_VISITS / (problem.visits + _IMAGINED_VISITS) / problem.visits


def _squares(problem: LoggedProblem, outcomes: np.ndarray) -> tuple[np.ndarray, float]:
    """Each pair's sum [P] of squared departures from its mean, and the variance that they show together."""
    squares = np.bincount(problem.pair, (outcomes - problem.pair_means(outcomes)[problem.pair]) ** 2)
    return squares, squares.sum() / max((problem.visits - 1).sum(), 1)
