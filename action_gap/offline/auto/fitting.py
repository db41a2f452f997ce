"""Fitting the learners that suit the data, and keeping the one whose gaps score best on rows that none saw."""

import time
from dataclasses import replace

from action_gap.data.memory import Memory
from action_gap.errors import DataError, DivergenceError, UsageError, with_flags
from action_gap.offline import LEARNERS
from action_gap.offline.auto.choosing import Candidate, choose, kept_despite, suited
from action_gap.offline.auto.config import AutoConfig
from action_gap.offline.auto.scores import residuals
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.setting_aside import set_aside
from action_gap.progress import tracked

# The winner is fitted again to every row, so the comparison can afford this many.
_COMPARED_SHARE = 0.2


def fit(config: AutoConfig, memory: Memory, train: Train) -> Fitted:
    # A misspelt name is refused now, and not after the others have been fitted.
    names = {name: LEARNERS[name] for name in config.learners or suited(memory)}
    learned, compared = _split(config, memory)
    logs = train._nuisances(compared) if memory.spec.discrete else None
    candidates: dict[str, Candidate] = {}
    refused: dict[str, str] = {}
    for name in tracked(names, "Trying each learner", len(names)):
        started = time.perf_counter()
        try:
            fitted = train.fit(name, learned)
            found = residuals(fitted, compared, logs, config.gamma, config.seed)
        except (DataError, DivergenceError, UsageError) as error:
            refused[name] = with_flags(error)
            continue
        candidates[name] = Candidate(fitted, found, time.perf_counter() - started)
    best, details = choose(candidates, refused, compared.clusters)
    winner = _refitted(best, memory, train) or candidates[best].fitted
    return replace(
        winner, details=winner.details | details, warnings=winner.warnings + kept_despite(best, winner.warnings)
    )


def _split(config: AutoConfig, memory: Memory) -> tuple[Memory, Memory]:
    """The rows that candidates are given, and those that compare them, in windows of the policies' irresolution."""
    if not (rows := set_aside(memory, config.gamma, config.seed, _COMPARED_SHARE, must=True)).any():
        raise DataError(f"--algo auto sets some rows aside, and these {len(memory):,} are too few. Name a learner.")
    compared = memory.select(rows)
    if config.irresolution != memory.irresolution:
        compared = compared.downsample(config.irresolution, gamma=config.gamma, mixed=config.mixed)
    return memory.select(~rows), compared


def _refitted(name: str, memory: Memory, train: Train) -> Fitted | None:
    """None if this fit goes wrong in a way that the compared one did not."""
    try:
        fitted = train.fit(name, memory)
    except (DataError, DivergenceError):
        return None
    return None if fitted.objective and fitted.objective.caveat else fitted
