"""Which episodes each member is fitted to, and the logged states at which all are then compared."""

from dataclasses import replace

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.overlap import EstimatedBehaviour
from action_gap.data.support import default_least_chance
from action_gap.ensemble.jobs import Member, MemberJob, lightened
from action_gap.errors import DataError, UsageError
from action_gap.inference.half_samples import halves, mean_values
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FitConfig
from action_gap.runs.alignment import decision_windows
from action_gap.tabular.logged import distinct_rows
from action_gap.training.preparation import Prepared
from action_gap.validation.outcomes import Visited

FEWEST_EPISODES = 10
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
    if reason := too_few_episodes(rows):
        raise DataError(reason)


def too_few_episodes(rows: Memory) -> str | None:
    if rows.episode_count >= FEWEST_EPISODES:
        return None
    return (
        f"There are too few episodes to tell a gap from luck: that needs {FEWEST_EPISODES} besides those held out, and "
        f"there are {rows.episode_count}. Log more, or cut long ones into parts that hardly affect each other."
    )


class Plan:
    """`decisions` are the training rows, in windows of the irresolution if `has_outcomes`.

    The `probe` is a sample of their episodes. Members value the distinct states that it has `visited`.
    """

    def __init__(self, algo: str, config: FitConfig, data: Prepared, device: str) -> None:
        self.algo, self.config, self.data, self.device = algo, config, data, device
        self.count, self._light = config.members or 0, lightened(data)
        rows = data.unrestricted or data.traced["train"]
        self.episodes, actions = np.unique(rows.episode_ids), rows.spec.discrete_actions("").count
        self._bags = halves(len(self.episodes), self.count, config.seed)
        windows = decision_windows(rows, config.irresolution, config.gamma, config.mixed)
        self.decisions, self.has_outcomes = windows or rows, windows is not None
        self.behaviour = EstimatedBehaviour.of(self.decisions)
        self.least_chance = default_least_chance(actions) if config.min_support is None else config.min_support
        self.overlap = self.behaviour.overlap(self.decisions, default_least_chance(actions))
        most = min(_MOST_NEURAL_ROWS if LEARNERS[algo].neural else _MOST_ROWS, _MOST_VALUES // (actions * self.count))
        probed = _some_episodes(self.decisions, most)
        self.probe, self.chances = self.decisions.select(probed), self.behaviour.chances[probed]
        self.visited = states, allowed, _ = Visited.of(self.probe)
        _, first, self._place = distinct_rows(states if allowed is None else np.hstack([states, allowed]))
        self._states, self._allowed = states[first], None if allowed is None else allowed[first]
        if data.support and data.support.excludes:
            self._allowed = data.support.supported(self._states, self._allowed)

    def jobs(self, learner: str, numbers: range) -> dict[str, MemberJob]:
        """By name. The number after the last member's is for a fit to all episodes."""
        episode = np.searchsorted(self.episodes, self.data.traced["train"].episode_ids)
        seeds = np.random.default_rng(self.config.seed).integers(2**31 - 1, size=self.count + 1).tolist()
        return {
            f"{learner} {number} at {self.config.irresolution}": MemberJob(
                *(self.algo, learner, replace(self.config, seed=seeds[number]), self._light),
                self._bags[number, episode] if number < self.count else np.ones(len(episode), bool),
                *(self._states, self._allowed, self.device),
            )
            for number in numbers
        }

    def view(self, member: Member) -> np.ndarray:
        """Its view of each of the `visited` states."""
        return member.view[:, self._place]

    def unseen_by(self, number: int) -> np.ndarray:
        """The rows [N] of the probe that the member was not fitted to."""
        return ~self._bags[number, np.searchsorted(self.episodes, self.probe.episode_ids)]

    def out_of_bag(self, members: list[Member]) -> np.ndarray:
        """The mean values [S, A] at each visited state, by the members that never saw its episode."""
        reached = self.visited.reached
        owner = np.append(np.arange(len(reached)), np.flatnonzero(reached >= len(reached)))
        unseen = np.stack([self.unseen_by(number)[owner] for number in range(self.count)])
        return mean_values(np.stack([self.view(member)[0] for member in members]), unseen)


def _some_episodes(rows: Memory, most: int) -> np.ndarray:
    """About that many rows, as booleans [N]. Very long episodes give only their first rows, to leave room."""
    _, first, index, lengths = np.unique(rows.episode_ids, return_index=True, return_inverse=True, return_counts=True)
    longest = max(most // (2 * FEWEST_EPISODES), 1) if len(rows) > most else len(rows)
    order = np.random.default_rng(0).permutation(len(lengths))
    count = np.searchsorted(lengths.clip(max=longest)[order].cumsum(), most) + 1
    return np.isin(index, order[:count]) & (np.arange(len(rows)) - first[index] < longest)
