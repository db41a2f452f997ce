"""Fitting the learners that suit the data, and keeping the one whose gaps score best on held-out rows."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError, DivergenceError, UsageError
from action_gap.offline import LEARNERS
from action_gap.offline.auto.config import AutoConfig
from action_gap.offline.auto.scores import Residuals, lead, residuals, score
from action_gap.offline.interface import Fitted, Train

# Where the held-out rows cannot tell two apart, the one with fewer warnings is kept, and then the earlier here. The
# planner gains by a fine mesh between real states, and a table loses nothing where states have no order to exploit.
_FOR_REALS = ("planner", "model", "trees", "fqi")
_FOR_COUNTS = ("model", "trees", "planner", "tabular", "fqi")
_FOR_CATEGORIES = ("tabular", "model", "trees", "fqi")
_FOR_CONTINUOUS_ACTIONS = ("model", "td3bc", "iql")
_MOST_SCORED_ROWS = 20_000
# A table needs this many rows for each pair of a state and an action, on average.
_VISITS_FOR_A_TABLE = 2
# Past this many categories, the model is slow and blunt.
_MOST_MODELLED_CATEGORIES = 256


class _Candidate(NamedTuple):
    fitted: Fitted
    residuals: Residuals
    seconds: float


def fit(config: AutoConfig, memory: Memory, train: Train) -> Fitted:
    # A misspelt name is refused now, and not after the others have been fitted.
    names = {name: LEARNERS[name] for name in config.learners or _suited(memory)}
    rows, refused = _scored_rows(config, train), {}
    candidates: dict[str, _Candidate] = {}
    for name in names:
        started = time.perf_counter()
        try:
            fitted = train.fit(name, memory)
            found = residuals(fitted, rows, config.gamma, lambda *given: train.behaviour.probabilities(*given))
        except (DataError, DivergenceError, UsageError) as error:
            refused[name] = str(error)
            continue
        candidates[name] = _Candidate(fitted, found, time.perf_counter() - started)
    if not candidates:
        raise DataError("No learner could be fitted. " + " ".join(f"{name}: {why}" for name, why in refused.items()))
    best = _winner(candidates, rows.episode_ids)
    table = [_row(name, candidates, best, rows.episode_ids) for name in candidates]
    winner = candidates[best].fitted
    details, warnings = {**winner.details, "comparison": table, "refused": refused}, list(winner.warnings)
    if warnings:  # they may advise trying auto
        warnings.append(f"auto kept {best} despite that, as no other learner did clearly better on held-out episodes.")
    return replace(winner, details=details, warnings=warnings)


def _suited(memory: Memory) -> list[str]:
    if not memory.spec.discrete:
        return list(_FOR_CONTINUOUS_ACTIONS)
    categories = [feature.categories or 0 for feature in memory.spec.features]
    is_whole = bool((memory.observations == memory.observations.round()).all())
    cells = len(np.unique(memory.observations, axis=0)) * len(np.unique(memory.actions)) if is_whole else np.inf
    unsuited = {
        "tabular": cells * _VISITS_FOR_A_TABLE > len(memory),
        "model": sum(categories) > _MOST_MODELLED_CATEGORIES,
    }
    names = _FOR_CATEGORIES if all(categories) else _FOR_COUNTS if is_whole else _FOR_REALS
    return [name for name in names if not unsuited.get(name)]


def _scored_rows(config: AutoConfig, train: Train) -> Memory:
    """Whole held-out episodes, in windows of the policies' irresolution."""
    rows = train.held_out
    assert rows is not None
    if config.irresolution != rows.irresolution:
        rows = rows.downsample(config.irresolution, gamma=config.gamma, mixed=config.mixed)
    episodes, lengths = np.unique(rows.episode_ids, return_counts=True)
    order = np.random.default_rng(config.seed).permutation(len(episodes))
    count = np.searchsorted(lengths[order].cumsum(), _MOST_SCORED_ROWS) + 1
    return rows.select(np.isin(rows.episode_ids, episodes[order[:count]]))


def _winner(candidates: dict[str, _Candidate], episodes: np.ndarray) -> str:
    """Each meets the best so far. A vote among all would let blurred policies, which agree, outvote a sharp one."""
    best, *others = sorted(candidates, key=lambda name: len(candidates[name].fitted.warnings))
    for name in others:
        ahead, error = lead(candidates[name].residuals, candidates[best].residuals, episodes)
        if ahead > error:
            best = name
    return best


def _row(name: str, candidates: dict[str, _Candidate], best: str, episodes: np.ndarray) -> dict[str, Any]:
    own, kept = candidates[name], candidates[best]
    behind, error = lead(kept.residuals, own.residuals, episodes)
    return {
        "learner": name,
        "kept": name == best,
        "score": score(own.residuals),
        "behind": None if name == best else behind,
        "error": None if name == best or not np.isfinite(error) else error,
        "seconds": own.seconds,
        "warnings": own.fitted.warnings,
    }
