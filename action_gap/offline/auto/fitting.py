"""Fitting the learners that suit the data, and keeping the one whose gaps score best on held-out rows."""

import time
from dataclasses import replace

from action_gap.data.memory import Memory
from action_gap.errors import DataError, DivergenceError, UsageError, with_flags
from action_gap.inference.folds import some_clusters
from action_gap.offline import LEARNERS
from action_gap.offline.auto.choosing import Candidate, choose, suited
from action_gap.offline.auto.config import AutoConfig
from action_gap.offline.auto.scores import residuals
from action_gap.offline.interface import Fitted, Train

_MOST_SCORED_ROWS = 20_000


def fit(config: AutoConfig, memory: Memory, train: Train) -> Fitted:
    # A misspelt name is refused now, and not after the others have been fitted.
    names = {name: LEARNERS[name] for name in config.learners or suited(memory)}
    rows, refused = _scored_rows(config, train), {}
    candidates: dict[str, Candidate] = {}
    for name in names:
        started = time.perf_counter()
        try:
            fitted = train.fit(name, memory)
            found = residuals(fitted, rows, config.gamma, lambda *given: train.behaviour.probabilities(*given))
        except (DataError, DivergenceError, UsageError) as error:
            refused[name] = with_flags(error)
            continue
        candidates[name] = Candidate(fitted, found, time.perf_counter() - started)
    best, details, warnings = choose(candidates, refused, rows.clusters)
    winner = candidates[best].fitted
    return replace(winner, details=winner.details | details, warnings=winner.warnings + warnings)


def _scored_rows(config: AutoConfig, train: Train) -> Memory:
    """Whole held-out episodes, in windows of the policies' irresolution."""
    rows = train.held_out
    assert rows is not None
    if config.irresolution != rows.irresolution:
        rows = rows.downsample(config.irresolution, gamma=config.gamma, mixed=config.mixed)
    return rows.select(some_clusters(rows.episode_ids, _MOST_SCORED_ROWS, config.seed))
