"""Linear starts for boosted trees, which by themselves learn a slope along many features poorly."""

import numpy as np

from action_gap.inference.estimate import rows_per_draw

_MOST_ITERATIONS, _PRIOR_UPDATES = 40, 3
# Precisions of a standardised slope's prior. The weakest lets a linear rule become sharp.
_FIRST_PRIOR, _WEAKEST_PRIOR = 1.0, 0.003


def logistic_weights(inputs: np.ndarray, labels: np.ndarray, offsets: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Weights [K + 1, C] of a softmax regression on standardised `inputs` [N, K], with the intercepts last.

    The fixed `offsets` [N, C] are added to the scores. The slopes' prior is the one that the labels make likeliest
    (MacKay 1992), so in a randomised trial they shrink towards 0.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax, softmax

    classes, variances = offsets.shape[1], np.linalg.eigvalsh(inputs.T @ inputs).clip(min=0)
    inputs, taken = np.column_stack([inputs, np.ones(len(inputs))]), np.eye(classes)[labels]

    def loss(flat: np.ndarray, prior: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, classes)
        logs = log_softmax(offsets + inputs @ weights, axis=1)
        slope = inputs.T @ (np.exp(logs) - taken) + prior * weights
        return (np.sum(prior * weights**2) / 2 - np.sum(taken * logs)) / len(inputs), slope.ravel() / len(inputs)

    weights, precision = np.zeros((inputs.shape[1], classes)), _FIRST_PRIOR
    for _ in range(_PRIOR_UPDATES if len(variances) else 1):
        prior = np.append(np.full(len(variances), precision), _WEAKEST_PRIOR)[:, None]
        options = {"maxiter": _MOST_ITERATIONS, "gtol": 1e-4}
        found = minimize(loss, weights.ravel(), (prior,), jac=True, method="L-BFGS-B", options=options)
        weights = found.x.reshape(-1, classes)
        chances = softmax(offsets + inputs @ weights, axis=1)
        curvatures = variances * np.sum(chances * (1 - chances), axis=1).mean() / (classes - 1)
        settled = (classes - 1) * np.sum(curvatures / (curvatures + precision))
        size = np.square(weights[:-1]).sum() + 1e-12
        precision = max(rows_per_draw(taken - chances, clusters) * settled / size, _WEAKEST_PRIOR)
    return weights


def linear_scores(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return inputs @ weights[:-1] + weights[-1]


def ridge_predictions(inputs: np.ndarray, targets: np.ndarray, learned: np.ndarray) -> np.ndarray:
    """Predictions [N] from the `learned` rows of standardised `inputs`, with the penalty that cross-validates best."""
    mean, centre = targets[learned].mean(), inputs[learned].mean(axis=0)
    known, wanted = inputs[learned] - centre, targets[learned] - mean
    variances, directions = np.linalg.eigh(known.T @ known)
    along, variances = directions.T @ (known.T @ wanted), variances.clip(min=0)
    # Generalised cross-validation (Golub, Heath and Wahba 1979), for all penalties at once.
    penalties = len(known) * np.logspace(-6, 3, 19)[:, None]
    errors = wanted @ wanted - np.sum(along**2 * (variances + 2 * penalties) / (variances + penalties) ** 2, axis=1)
    freedom = np.maximum(len(known) - 1 - np.sum(variances / (variances + penalties), axis=1), 1e-6)
    return mean + (inputs - centre) @ (directions @ (along / (variances + penalties[np.argmin(errors / freedom**2)])))
