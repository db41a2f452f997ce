"""Boosted trees from LightGBM, whose wheel needs the system's OpenMP library and does not bring it."""

from typing import Any

import numpy as np

from action_gap.errors import MissingLibraryError, brief

try:
    import lightgbm
except OSError as error:
    raise MissingLibraryError(
        f"LightGBM would not load ({brief(error)}). It needs OpenMP: `apt-get install libgomp1` on Debian and Ubuntu, "
        "`dnf install libgomp` on Fedora, or `brew install libomp` on macOS."
    ) from error

__all__ = ["boost", "lightgbm"]

_QUIET_AND_REPEATABLE = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}


def boost(
    settings: dict[str, Any],
    table: np.ndarray,
    labels: np.ndarray,
    checked: np.ndarray,
    categorical: list[int],
    *,
    rounds: int,
    patience: int,
    error: Any = None,
    start: np.ndarray | None = None,
) -> lightgbm.Booster:
    """Grow trees on the rows [N] that are not `checked`, until `patience` rounds have not helped on those that are.

    `error` is a LightGBM evaluation function, to measure that by. The trees add to any `start` scores [N, classes].
    """
    settings = settings | _QUIET_AND_REPEATABLE
    learned_start, checked_start = (None, None) if start is None else (start[~checked], start[checked])
    rows = lightgbm.Dataset(
        table[~checked], labels[~checked], init_score=learned_start, categorical_feature=categorical, params=settings
    )
    return lightgbm.train(
        settings,
        rows,
        rounds,
        valid_sets=[rows.create_valid(table[checked], labels[checked], init_score=checked_start)],
        feval=error,
        callbacks=[lightgbm.early_stopping(patience, verbose=False)],
    )
