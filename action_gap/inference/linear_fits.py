"""Linear starts for boosted trees, which by themselves learn a slope along many features poorly."""

import numpy as np

from action_gap.spec import Spec

_MOST_ITERATIONS = 60


def standardised(spec: Spec, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre [D] of each feature, and a factor [D] for unit spread. It is 0 for categories and constants."""
    centre, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    is_real = np.array([not feature.categories for feature in spec.features]) & (np.ptp(features, axis=0) > 0)
    return centre, np.divide(1, spread, out=np.zeros_like(spread), where=is_real)


def logistic_weights(
    spec: Spec, features: np.ndarray, labels: np.ndarray, offsets: np.ndarray, precision: float
) -> np.ndarray:
    """Weights [D + 1, C] of a softmax regression, for `linear_scores`. Slopes have a normal prior of that precision.

    The fixed `offsets` [N, C] are added to the scores.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    (centre, factor), classes = standardised(spec, features), offsets.shape[1]
    if precision == np.inf:
        factor, precision = 0 * factor, 1.0
    inputs = np.column_stack([(features - centre) * factor, np.ones(len(features))])
    taken, prior = np.eye(classes)[labels], np.append(np.full(len(centre), precision), 0.003)[:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, classes)
        logs = log_softmax(offsets + inputs @ weights, axis=1)
        slope = inputs.T @ (np.exp(logs) - taken) + prior * weights
        return (np.sum(prior * weights**2) / 2 - np.sum(taken * logs)) / len(inputs), slope.ravel() / len(inputs)

    start = np.zeros(inputs.shape[1] * classes)
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _MOST_ITERATIONS}).x
    slopes = weights.reshape(-1, classes)[:-1] * factor[:, None]
    return np.vstack([slopes, weights[-classes:] - centre @ slopes])


def linear_scores(weights: np.ndarray, features: np.ndarray) -> np.ndarray:
    return features @ weights[:-1] + weights[-1]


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
