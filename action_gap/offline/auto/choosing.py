"""Which learners suit the data, and which of them the scores favour."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.offline.auto.scores import Residuals, lead, score

# Where the compared rows cannot tell two apart, the one with fewer warnings is kept, and then the earlier here. The
# planner gains by a fine mesh between real states, and a table loses nothing where states have no order to exploit.
_FOR_REALS = ("planner", "model", "effects", "trees", "fqi")
_FOR_COUNTS = ("model", "effects", "trees", "planner", "tabular", "fqi")
_FOR_CATEGORIES = ("tabular", "model", "effects", "trees", "fqi")
_FOR_CONTINUOUS_ACTIONS = ("model", "td3bc", "iql")
# A table needs this many rows for each pair of a state and an action, on average.
_VISITS_FOR_A_TABLE = 2
# Past this many categories, the model is slow and blunt.
_MOST_MODELLED_CATEGORIES = 256


class Candidate(NamedTuple):
    """`fitted` is whatever the fit gave. Only its `warnings` are read here."""

    fitted: Any
    residuals: Residuals
    seconds: float


def suited(memory: Memory) -> list[str]:
    if not memory.spec.discrete:
        return list(_FOR_CONTINUOUS_ACTIONS)
    categories = [feature.categories or 0 for feature in memory.spec.features]
    is_whole = bool((memory.observations == memory.observations.round()).all())
    cells = len(np.unique(memory.observations, axis=0)) * len(np.unique(memory.actions)) if is_whole else np.inf
    unsuited = {
        "tabular": cells * _VISITS_FOR_A_TABLE > len(memory),
        "effects": not memory.terminated.all(),
        "model": sum(categories) > _MOST_MODELLED_CATEGORIES,
    }
    names = _FOR_CATEGORIES if all(categories) else _FOR_COUNTS if is_whole else _FOR_REALS
    return [name for name in names if not unsuited.get(name)]


def choose(
    candidates: Mapping[str, Candidate], refused: Mapping[str, str], clusters: np.ndarray
) -> tuple[str, dict[str, Any]]:
    """The winner's name, with the details to add to its own. Residuals are of rows in `clusters` [N]."""
    if not candidates:
        raise DataError("No learner could be fitted. " + " ".join(f"{name}: {why}" for name, why in refused.items()))
    best = _winner(candidates, clusters)
    details = {"comparison": [_row(name, candidates, best, clusters) for name in candidates], "refused": dict(refused)}
    return best, details


def kept_despite(name: str, warnings: list[str]) -> list[str]:
    """What to add to the winner's `warnings`, which may advise trying auto."""
    warning = f"auto kept {name} despite that, as no other learner did clearly better on episodes that none saw."
    return [warning] if warnings else []


def _winner(candidates: Mapping[str, Candidate], clusters: np.ndarray) -> str:
    """Each meets the best so far. A vote among all would let blurred policies, which agree, outvote a sharp one."""
    best, *others = sorted(candidates, key=lambda name: len(candidates[name].fitted.warnings))
    for name in others:
        ahead, error, _ = lead(candidates[name].residuals, candidates[best].residuals, clusters)
        if ahead > error:
            best = name
    return best


def _row(name: str, candidates: Mapping[str, Candidate], best: str, clusters: np.ndarray) -> dict[str, Any]:
    own, kept = candidates[name], candidates[best]
    behind, error, _ = lead(kept.residuals, own.residuals, clusters)
    return {
        "learner": name,
        "kept": name == best,
        "score": score(own.residuals),
        "behind": None if name == best else behind,
        "error": None if name == best or not np.isfinite(error) else error,
        "seconds": own.seconds,
        "warnings": own.fitted.warnings,
    }
