"""Scoring intervals and verdicts against true values, for the sureness benchmarks."""

from collections.abc import Iterator

import numpy as np
from common import report

import action_gap
from action_gap.data.decisions import decisions_of
from action_gap.evaluation.policy_improvement import estimate_improvement
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap

TIE = 1e-9


def scores(gaps: action_gap.GapIntervals, truth: np.ndarray, visits: np.ndarray | slice = slice(None)) -> dict:
    """Shares of the visited states. An interval without ends claims nothing, and is not counted."""
    rows = np.arange(len(truth))
    with np.errstate(invalid="ignore"):
        true = truth[rows, gaps.best] - truth[rows, gaps.runner_up]
    decided, bounded = gaps.verdict == "decided", np.isfinite(gaps.low)
    flags = {
        "decided": decided,
        "wrong": decided & (truth.max(axis=1) - truth[rows, gaps.best] > TIE),
        "bounded": bounded,
        "held": bounded & (gaps.low - TIE <= true) & (true <= gaps.high + TIE),
    }
    return {name: each[visits].mean() for name, each in flags.items()}


def cautious_chances(gaps: action_gap.GapIntervals, usual: np.ndarray) -> np.ndarray:
    return np.where((gaps.verdict == "decided")[:, None], np.eye(usual.shape[1])[gaps.best], usual)


def improvement_of(policy: action_gap.Policy, held_out: action_gap.Memory, greedy: float, cautious: float) -> dict:
    """Whether each interval of `eval --ope` holds the true gain, or None if it is withheld or claims no change."""
    gamma = policy.record.gamma
    found = estimate_improvement(policy, held_out, gamma, Overlap(Nuisances.of(decisions_of(held_out, gamma), 0)))
    ends = {"greedy": found["improvement_interval"], "cautious": found["cautious_improvement_interval"]}
    holds = {
        name: ends[name][0] <= true <= ends[name][1] if ends[name] and any(ends[name]) else None
        for name, true in (("greedy", greedy), ("cautious", cautious))
    }
    return holds | {"worse": cautious < -TIE, "gain": cautious}


def judged(
    name: str, logs: list[dict], coverage: float, least_decided: float | None = None, most_decided: float | None = None
) -> Iterator[bool]:
    def mean(key: str) -> float:
        return float(np.mean([log[key] for log in logs]))

    name = f"{name} ({len(logs)} logs)"
    yield report(f"{name}: decided", mean("decided"), least=least_decided, most=most_decided)
    yield report(f"{name}: of those, wrong", mean("wrong") / (mean("decided") or 1), most=0.05)
    if mean("bounded"):
        what = f"{name}: of intervals at {mean('bounded'):.0%} of states, hold the truth"
        yield report(what, mean("held") / mean("bounded"), least=coverage)
    if "gain" not in logs[0]:
        return
    for policy in ("greedy", "cautious"):
        if holds := [log[policy] for log in logs if log[policy] is not None]:
            yield report(f"{name}: of {len(holds)} {policy} improvements given, hold", np.mean(holds), least=0.9)
    yield report(f"{name}: cautious policy is worse (mean gain {mean('gain'):.3g})", mean("worse"), most=0.05)
