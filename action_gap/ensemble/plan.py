"""Which clusters each member is fitted to, and the logged states at which all are then compared."""

from dataclasses import replace

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.visited import Visited
from action_gap.ensemble.jobs import Member, MemberJob, lightened
from action_gap.errors import DataError, UsageError
from action_gap.inference.decisions import distinct_rows
from action_gap.inference.folds import halves, some_clusters
from action_gap.inference.half_samples import mean_values
from action_gap.inference.overlap import Overlap
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FitConfig
from action_gap.pictures import identities
from action_gap.runs.alignment import decision_windows
from action_gap.training.preparation import Prepared
from action_gap.training.supporting import overlap_of

FEWEST_CLUSTERS = 10
_MOST_ROWS, _MOST_NEURAL_ROWS, _MOST_VALUES = 100_000, 25_000, 8_000_000


def refuse_members(data: Prepared, config: FitConfig) -> None:
    rows = data.traced["train"]
    if config.irresolution == "auto":
        raise UsageError(
            "Members must share one irresolution. Give a number, or compare several with `actiongap gaps`."
        )
    rows.spec.discrete_actions("--members")
    if config.gamma == 1 and not rows.terminated.any() and getattr(config, "horizon", None) is None:
        raise DataError("With gamma 1 and no episode that terminates, optimal values are unbounded. Lower --gamma.")
    if data.feed:
        raise DataError("Members are fitted in memory, and this dataset would be streamed. Raise --max-memory.")
    if reason := too_few_clusters(rows):
        raise DataError(reason)


def too_few_clusters(rows: Memory, fewest: int = FEWEST_CLUSTERS) -> str | None:
    if rows.cluster_count >= fewest:
        return None
    advice = (
        "Log more" if rows.metadata.cluster else "Log more, or cut long ones into parts that hardly affect each other"
    )
    return (
        f"There are too few {'clusters' if rows.metadata.cluster else 'episodes'} to tell a gap from luck: that needs "
        f"{fewest} besides any that are held out, and there are {rows.cluster_count}. {advice}."
    )


class Plan:
    """`decisions` are the training rows, in windows of the irresolution if `has_outcomes`.

    Members are compared on a `sample` of those episodes, and value the distinct states that it has `visited`.
    """

    def __init__(self, algo: str, config: FitConfig, data: Prepared, device: str) -> None:
        self.algo, self.config, self.data, self.device = algo, config, data, device
        self.count = config.members or 0
        rows = data.unrestricted or data.traced["train"]
        self._rows, actions = rows, rows.spec.discrete_actions("").count
        self.cluster_count = rows.cluster_count
        self._bags = halves(self.cluster_count, self.count, config.seed)
        windows = decision_windows(rows, config.irresolution, config.gamma, config.mixed)
        self.decisions, self.has_outcomes = windows or rows, windows is not None
        known = data.overlap if data.overlap and len(data.overlap.nuisances.decisions) == len(self.decisions) else None
        self.overlap = known or overlap_of(self.decisions, config)
        self._light = lightened(replace(data, overlap=self.overlap) if self.decisions is rows else data)
        self.variety = Overlap(self.overlap.nuisances).variety
        most = min(_MOST_NEURAL_ROWS if LEARNERS[algo].neural else _MOST_ROWS, _MOST_VALUES // (actions * self.count))
        # Very long episodes give only their first rows, to leave room for others.
        longest = max(most // (2 * FEWEST_CLUSTERS), 1) if len(self.decisions) > most else None
        self.is_sampled = is_sampled = some_clusters(self.decisions.episode_ids, most, config.seed, longest)
        self.sample, self.sample_logs = self.decisions.select(is_sampled), self.overlap.nuisances.select(is_sampled)
        self._sample_clusters = self._cluster_of(self.sample)
        self.visited = states, allowed, _ = Visited.of(self.sample)
        keys = identities(states)
        _, first, self._place = distinct_rows(keys if allowed is None else np.hstack([keys, allowed]))
        self._states, self._allowed = states[first], None if allowed is None else allowed[first]
        if data.support and data.support.excludes:
            self._allowed = data.support.supported(self._states, self._allowed)

    def jobs(self, learner: str, numbers: range) -> dict[str, MemberJob]:
        """By name. The number after the last member's is for a fit to all rows."""
        cluster = self._cluster_of(self._rows)
        seeds = np.random.default_rng(self.config.seed).integers(2**31 - 1, size=self.count + 1).tolist()
        return {
            f"{learner} {number} at {self.config.irresolution}": MemberJob(
                *(self.algo, learner, replace(self.config, seed=seeds[number]), self._light),
                self._bags[number, cluster] if number < self.count else np.ones(len(cluster), bool),
                *(self._states, self._allowed, self.device),
            )
            for number in numbers
        }

    def view(self, member: Member) -> np.ndarray:
        """Its view of each of the `visited` states."""
        return member.view[:, self._place]

    def unseen_by(self, number: int) -> np.ndarray:
        """The rows [N] of the sample that the member was not fitted to."""
        return ~self._bags[number, self._sample_clusters]

    def out_of_bag(self, members: list[Member]) -> np.ndarray:
        """The mean values [S, A] at each visited state, by the members that never saw its cluster."""
        reached = self.visited.reached
        owner = np.append(np.arange(len(reached)), np.flatnonzero(reached >= len(reached)))
        unseen = np.stack([self.unseen_by(number)[owner] for number in range(self.count)])
        return mean_values(np.stack([self.view(member)[0] for member in members]), unseen)

    def _cluster_of(self, rows: Memory) -> np.ndarray:
        """Each row's place [N] among the training rows' clusters, found by its episode."""
        episodes, first = np.unique(self._rows.episode_ids, return_index=True)
        return np.unique(self._rows.clusters, return_inverse=True)[1][
            first[np.searchsorted(episodes, rows.episode_ids)]
        ]
