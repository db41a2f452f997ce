"""Fitting a network to noisy targets by penalised likelihood, and keeping the weights that do best on other rows."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from action_gap.inference.estimate import clustered_mean
from action_gap.inference.folds import some_rows, stretches
from action_gap.nn.descent import Descent
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.offline.configs import TrainingConfig
from action_gap.offline.interface import Train

# A batch to its errors [B, M], for targets with a spread of about 1, and the rest of its loss in nats [B].
Misfit = Callable[[Any], tuple[Tensor, Tensor]]

_CHECKS = 8
_CHECKED_ROWS = 10_000
_LEAST_VARIANCE = 1e-4
_VARIANCE_RATE = 0.01
# A fit has learned noise if its held-out error is this many times its training error, unless both are negligible.
_OVERFIT_RATIO, _NEGLIGIBLE = 2.0, 0.01


class Problem(NamedTuple):
    """`rows` and `held_out` are tuples of arrays, as `misfit` takes them. There may be no held-out row.

    `clusters` are the held-out rows'. `constants` are those of `misfit` and `penalty`, as `CompiledLoop` takes them.
    """

    name: str
    network: keras.layers.Layer
    misfit: Misfit
    penalty: Callable[[], Tensor]
    rows: Any
    held_out: Any
    clusters: np.ndarray
    constants: Hashable = None


def fit_likelihood(problem: Problem, config: TrainingConfig, train: Train) -> list[str]:
    """Train the problem's network, and return any warning.

    Each error is weighed by its own running variance, so the penalty fades where the targets are not noisy. A batch's
    own variance would not do: it would discount the very batches that hold a rare event.
    """
    own, others = (some_rows(len(part[0]), _CHECKED_ROWS, config.seed) for part in (problem.rows, problem.held_out))
    seen, unseen = _tensors(problem.rows, own), _tensors(problem.held_out, others)
    width = problem.misfit(_tensors(problem.rows, own[:1]))[0].shape[1]
    variance = keras.Variable(np.ones(width, np.float32), trainable=False, name="error_variance")
    descent = Descent(problem.network, config.lr, config.steps, 0.99)

    def loss(batch: Any) -> tuple[Tensor, Tensor]:
        errors, nats = problem.misfit(batch)
        squares = ops.mean(ops.square(errors), axis=0)
        return ops.sum(squares / (variance + _LEAST_VARIANCE)) / 2 + ops.mean(nats) + problem.penalty(), squares

    def update(batch: Any) -> Tensor:
        total, squares = descent.minimize(lambda: loss(batch))
        variance.assign(variance + _VARIANCE_RATE * (squares - variance))
        return total + ops.sum(ops.log(variance + _LEAST_VARIANCE) - 1) / 2

    def if_better(least: float) -> list[Any] | None:
        found = _loss(*_measured(problem.misfit, unseen))
        return [found, problem.network.get_weights()] if found < least else None

    constants = problem.constants and (problem.constants, config.lr, config.steps)
    loop = CompiledLoop(update, problem.rows, config.batch_size, config.seed, constants)
    if not len(problem.held_out[0]):
        train(problem.name, loop, config.steps, points=_CHECKS)
        return []
    least, best = float(np.finfo(float).max), problem.network.get_weights()
    with train.progress(f"Fitting {problem.name}", config.steps) as advance:
        for steps in np.diff(np.unique(np.linspace(0, config.steps, _CHECKS + 1).astype(int))).tolist():
            train(problem.name, loop, steps, points=1)
            least, best = train.remember(partial(if_better, least)) or (least, best)
            advance(steps)
    _go_back_if_overfit(problem, best, seen, unseen, problem.clusters[others])
    return _overfit_warnings(problem, seen, unseen)


def _go_back_if_overfit(problem: Problem, best: list[np.ndarray], seen: Any, unseen: Any, clusters: np.ndarray) -> None:
    """Only beyond chance. Held-out rows that happen to lack a rare event would favour weights that deny it."""
    network, (squares, nats) = problem.network, _measured(problem.misfit, unseen)
    if _loss(squares, nats) <= _loss(*_measured(problem.misfit, seen)):
        return
    last = network.get_weights()
    network.set_weights(best)
    best_squares, best_nats = _measured(problem.misfit, unseen)
    gains = ((squares - best_squares) / (squares.mean(axis=0) + _LEAST_VARIANCE)).sum(axis=1) / 2 + nats - best_nats
    gain = clustered_mean(gains, stretches(clusters))
    if not gain.value > 2 * gain.error:
        network.set_weights(last)


def _overfit_warnings(problem: Problem, seen: Any, unseen: Any) -> list[str]:
    squares, nats, held_squares, held_nats = (
        part.mean(axis=0) for rows in (seen, unseen) for part in _measured(problem.misfit, rows)
    )
    ratio = float(np.max((held_squares + _NEGLIGIBLE) / (squares + _NEGLIGIBLE), initial=0))
    if nats > 0:
        ratio = max(ratio, (held_nats + _NEGLIGIBLE) / (nats + _NEGLIGIBLE))
    if ratio <= _OVERFIT_RATIO:
        return []
    return [
        f"The model of the {problem.name} errs {ratio:.2g} times as much on held-out rows as on its training rows. It "
        "has learned noise, or the held-out episodes are unlike the others, so do not trust small gaps."
    ]


def _tensors(rows: Any, chosen: np.ndarray) -> Any:
    return keras.tree.map_structure(
        lambda column: ops.convert_to_tensor(column[chosen], "int32" if column.dtype.kind == "i" else "float32"), rows
    )


def _measured(misfit: Misfit, rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """Squared errors [B, M] and nats [B]."""
    errors, nats = (ops.convert_to_numpy(part).astype(np.float64) for part in misfit(rows))
    return np.square(errors), nats


def _loss(squares: np.ndarray, nats: np.ndarray) -> float:
    """In nats a row, with each error's variance at its best value."""
    return float(np.log(squares.mean(axis=0) + _LEAST_VARIANCE).sum() / 2 + nats.mean())
