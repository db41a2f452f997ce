"""The `auto` learner: fit the learners that suit the data, and keep the one whose gaps score best on held-out rows."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError, DivergenceError, UsageError
from action_gap.offline.gap_configs import AutoConfig
from action_gap.offline.gap_scores import Residuals, explained, lead, residuals
from action_gap.offline.interface import Fitted, Train

# In the order of preference, for when the held-out rows cannot tell two apart: the more a learner assumes and then
# checks, the more precise it is where it accepts the data.
_DISCRETE = ("tabular", "planner", "model", "trees", "fqi")
_CONTINUOUS = ("model", "td3bc", "iql")
_MOST_SCORED_ROWS = 20_000
# A table needs each state to come up this often on average, and the model is slow and blunt past this many categories.
_VISITS_FOR_A_TABLE, _MOST_MODELLED_CATEGORIES = 10, 256


class _Candidate(NamedTuple):
    fitted: Fitted
    residuals: Residuals
    seconds: float


def fit(config: AutoConfig, memory: Memory, train: Train) -> Fitted:
    rows, refused = _scored_rows(config, train), {}
    candidates: dict[str, _Candidate] = {}
    for name in config.learners or _suited(memory):
        started = time.perf_counter()
        try:
            fitted = train.fit(name, memory)
        except (DataError, DivergenceError, UsageError) as error:
            refused[name] = str(error)
            continue
        found = residuals(fitted.policy, rows, config.gamma, lambda *given: train.behaviour.probabilities(*given))
        candidates[name] = _Candidate(fitted, found, time.perf_counter() - started)
    if not candidates:
        raise DataError("No learner could be fitted. " + " ".join(f"{name}: {why}" for name, why in refused.items()))
    best = _winner(candidates, rows.episode_ids)
    table = [_row(name, candidates, best, rows.episode_ids) for name in candidates]
    winner = candidates[best].fitted
    return replace(winner, details={**winner.details, "comparison": table, "refused": refused})


def _suited(memory: Memory) -> list[str]:
    if not memory.spec.discrete:
        return list(_CONTINUOUS)
    categories = [feature.categories or 0 for feature in memory.spec.features]
    is_whole = bool((memory.observations == memory.observations.round()).all())
    unsuited = {
        "tabular": not is_whole or len(np.unique(memory.observations, axis=0)) * _VISITS_FOR_A_TABLE > len(memory),
        "planner": all(categories),
        "model": sum(categories) > _MOST_MODELLED_CATEGORIES,
    }
    return [name for name in _DISCRETE if not unsuited.get(name)]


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
    best, *others = candidates
    for name in others:
        ahead, error = lead(candidates[name].residuals, candidates[best].residuals, episodes)
        if ahead > error:
            best = name
    return best


def _row(name: str, candidates: dict[str, _Candidate], best: str, episodes: np.ndarray) -> dict[str, Any]:
    own, kept = candidates[name], candidates[best]
    known = np.isfinite(own.residuals.outcome)
    behind, error = lead(kept.residuals, own.residuals, episodes)
    return {
        "learner": name,
        "kept": name == best,
        "score": float(explained(*(part[known] for part in own.residuals)).mean()) if known.any() else None,
        "behind": None if name == best else behind,
        "error": None if name == best or not np.isfinite(error) else error,
        "seconds": own.seconds,
        "warnings": own.fitted.warnings,
    }
