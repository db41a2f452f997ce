"""Linear starts for boosted trees, which by themselves learn a slope along many features poorly."""

import numpy as np

from action_gap.inference.estimate import rows_per_draw

# With few rows, the prior matters more, and settles more slowly.
_MOST_ITERATIONS, _PRIOR_UPDATES, _UPDATES_OF_FEW_ROWS, _FEW_ROWS = 40, 3, 7, 2_000
# Precisions of a standardised slope's prior. The weakest lets a linear rule become sharp.
# The strongest is multiplied by the rows.
_FIRST_PRIOR, _WEAKEST_PRIOR, _STRONGEST_PRIOR = 1.0, 0.003, 30
# In rows. It only settles what the rows leave open.
_BARE_PENALTY = 1e-4
# What a penalty holds back of a cause of the action is a bias, while a little more noise costs next to nothing.
_UNDERSMOOTHING = 0.25


def logistic_weights(
    inputs: np.ndarray, labels: np.ndarray, offsets: np.ndarray, clusters: np.ndarray, free: int
) -> np.ndarray:
    """Weights [K + 1, C] of a softmax regression on standardised `inputs` [N, K], with the intercepts last.

    The fixed `offsets` [N, C] are added to the scores. The slopes' prior is the one that the labels make likeliest
    (MacKay 1992), so in a randomised trial they shrink towards 0. The last `free` inputs are known to matter, and keep
    a wide prior.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax, softmax

    classes, shrunk = offsets.shape[1], inputs[:, : inputs.shape[1] - free]
    variances = np.linalg.eigvalsh(shrunk.T @ shrunk).clip(min=0)
    inputs, taken = np.column_stack([inputs, np.ones(len(inputs))]), np.eye(classes)[labels]

    def loss(flat: np.ndarray, prior: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, classes)
        logs = log_softmax(offsets + inputs @ weights, axis=1)
        slope = inputs.T @ (np.exp(logs) - taken) + prior * weights
        return (np.sum(prior * weights**2) / 2 - np.sum(taken * logs)) / len(inputs), slope.ravel() / len(inputs)

    weights, precision = np.zeros((inputs.shape[1], classes)), _FIRST_PRIOR
    updates = _UPDATES_OF_FEW_ROWS if len(inputs) < _FEW_ROWS else _PRIOR_UPDATES
    for _ in range(updates if len(variances) else 1):
        prior = np.repeat([precision, _FIRST_PRIOR, _WEAKEST_PRIOR], [len(variances), free, 1])[:, None]
        options = {"maxiter": _MOST_ITERATIONS, "gtol": 1e-4}
        found = minimize(loss, weights.ravel(), (prior,), jac=True, method="L-BFGS-B", options=options)
        weights = found.x.reshape(-1, classes)
        chances = softmax(offsets + inputs @ weights, axis=1)
        curvatures = variances * np.sum(chances * (1 - chances), axis=1).mean() / (classes - 1)
        settled = (classes - 1) * np.sum(curvatures / (curvatures + precision))
        size = np.square(weights[: len(variances)]).sum() + 1e-12
        precision = max(rows_per_draw(taken - chances, clusters) * settled / size, _WEAKEST_PRIOR)
        precision = min(precision, _STRONGEST_PRIOR * len(inputs))
    return weights


def linear_scores(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return inputs @ weights[:-1] + weights[-1]


def ridge_weights(inputs: np.ndarray, targets: np.ndarray, free: int) -> np.ndarray:
    """Weights [K + 1] of scaled `inputs` [N, K], with the intercept last.

    All but the first `free` are shrunk, by a share of the penalty that cross-validates best.
    """
    centre, mean = inputs.mean(axis=0), targets.mean()
    both = np.column_stack([inputs - centre, targets - mean])
    products = both.T @ both
    through = np.linalg.solve(products[:free, :free] + _BARE_PENALTY * np.eye(free), products[:free, free:])
    left = products[free:, free:] - products[free:, :free] @ through
    variances, directions = np.linalg.eigh(left[:-1, :-1])
    along, variances = directions.T @ left[:-1, -1], variances.clip(min=0)
    # Generalised cross-validation (Golub, Heath and Wahba 1979). It is fooled by a fit that nearly meets every row.
    penalties, rows = len(inputs) * np.logspace(-6, 4, 21)[:, None], max(len(inputs) - 1 - free, 1)
    errors = left[-1, -1] - np.sum(along**2 * (variances + 2 * penalties) / (variances + penalties) ** 2, axis=1)
    freedom = rows - np.sum(variances / (variances + penalties), axis=1)
    best = np.argmin(np.where(freedom > rows / 4, errors / freedom.clip(min=1e-6) ** 2, np.inf))
    shrunk = directions @ (along / (variances + _UNDERSMOOTHING * penalties[best]))
    slopes = np.append(through[:, -1] - through[:, :-1] @ shrunk, shrunk)
    return np.append(slopes, mean - centre @ slopes)
