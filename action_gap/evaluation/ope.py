"""Off-policy evaluation: what a policy would earn, estimated from logs alone.

Only the evaluation data is used. On its own training data a policy would be credited with the noise that it fitted.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap.data.decisions import decisions_of
from action_gap.data.memory import Memory
from action_gap.data.stages import last_decision, with_stage
from action_gap.errors import DivergenceError
from action_gap.evaluation import improvement
from action_gap.evaluation.horizon import Horizon
from action_gap.evaluation.logged_paths import LoggedPaths, NoEstimate, has_chances, in_windows, refuse_without_values
from action_gap.evaluation.policy_improvement import estimate_improvement
from action_gap.evaluation.precedents import Precedents
from action_gap.evaluation.subject import Subject
from action_gap.inference.estimate import Estimate, bootstrapped, clustered_mean, from_resamples, guarded
from action_gap.inference.importance import ImportanceWeights, doubly_robust
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.options import USUAL_LEVEL
from action_gap.policy import Policy
from action_gap.progress import progress_bar
from action_gap.runs.storage import on_device
from action_gap.spec import listing

if TYPE_CHECKING:
    from action_gap.offline.fqe import FittedEvaluation, Problem

KEYS = (
    *("fqe_value", "fqe_interval", "fqe_settled", "fqe_steps", "unsupported_share", "unsupported_visits"),
    *("dr_value", "dr_interval", "wpdis_value", "wpdis_interval", "effective_episodes", "mean_weight"),
    *("logged_discounted_return", "logged_discounted_interval", "behaviour_value", "behaviour_value_interval"),
    *("ope_data", "ope_episodes", "ope_longest_episode"),
    *improvement.KEYS,
    *("probabilities", "overlap"),
)
_RESAMPLES, _CHECKPOINTS, _MOST_START_STATES = 10, 20, 20_000
# Shares: of an estimate's size, by which it may still move; of a return, that is too little to count; of decisions.
_SETTLED, _NEGLIGIBLE, _UNSUPPORTED = 0.05, 0.01, 0.05
_FEW_EPISODES, _LONGER = 10, 4
_MEAN_WEIGHTS = 0.75, 1 / 0.75


def estimate(subject: Subject, memory: Memory, overlap: Overlap | None, seed: int, steps: int | None) -> dict[str, Any]:
    """`KEYS`, "notes" and "warnings" for a subject. `memory` has its features and actions.

    `overlap` is that of the same rows, `in_windows` and `with_stage`. It is made if it is needed and not given.
    """
    record = subject.record
    result = estimate_policy(
        subject.policy, memory, record.gamma, overlap, device=subject.device, seed=seed, steps=steps
    )
    if record.options.get("bins") and result["fqe_value"] is not None:
        result["notes"].append("Logged actions were moved to the run's nearest bins, which biases its estimates.")
    return result


def estimate_policy(
    policy: Policy,
    memory: Memory,
    gamma: float,
    overlap: Overlap | None = None,
    *,
    device: str = "auto",
    seed: int = 0,
    steps: int | None = None,
) -> dict[str, Any]:
    """The same for a bare policy."""
    with on_device(device):
        return _Estimates(policy, memory, gamma, overlap, seed, steps).result


class _Estimates:
    def __init__(
        self, policy: Policy, memory: Memory, gamma: float, overlap: Overlap | None, seed: int, steps: int | None
    ) -> None:
        self.policy, self.logs, self.gamma, self.seed, self.steps = policy, memory, gamma, seed, steps
        self.memory = in_windows(memory, policy.irresolution, gamma)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.result: dict[str, Any] = dict.fromkeys(KEYS) | {"notes": self.notes, "warnings": self.warnings}
        self.fitted: FittedEvaluation | None = None
        self.horizon = Horizon.of(self.memory, gamma)
        self.staged = with_stage(self.memory)
        if overlap is None and memory.spec.discrete:
            overlap = Overlap(Nuisances.of(decisions_of(self.staged, gamma), seed))
        self.overlap = overlap
        self._describe()
        for name, measure in (
            ("no fitted Q evaluation, and so no rank", self._fitted_q),
            ("no importance sampling or doubly robust estimate", self._weighted),
            ("no value for the logged behaviour", self._behaviour),
            ("no estimate of the improvement over the logged behaviour", self._improvement),
        ):
            with self._noting(name):
                measure()

    @contextmanager
    def _noting(self, lack: str) -> Iterator[None]:
        try:
            yield
        except NoEstimate as reason:
            self.notes.append(f"There is {lack}: {reason}.")

    def _describe(self) -> None:
        logs = self.logs
        # Binned and unbinned runs see the same episodes under other actions, so those stay out of the hash.
        identity = Memory.from_arrays(logs.steps, np.zeros(len(logs)), logs.rewards, episode=logs.episode_ids)
        lengths = np.bincount(np.unique(logs.episode_ids, return_inverse=True)[1], logs.durations)
        self.result |= {
            "ope_data": identity.fingerprint()[:12],
            "ope_episodes": len(lengths),
            "ope_longest_episode": int(lengths.max()),
        }
        if len(lengths) < _FEW_EPISODES:
            self.warnings.append(
                f"Off-policy estimates from {len(lengths)} episode(s) are rough, and so are their intervals. "
                "Name more data with --dataset, or fit with more episodes held out."
            )

    def _improvement(self) -> None:
        self.result |= estimate_improvement(self.policy, self.staged, self.gamma, self.overlap, self.seed)
        if self.overlap:
            source = "logged" if has_chances(self.memory) else "estimated"
            self.result |= {"probabilities": source, "overlap": self.overlap.variety._asdict()}
        if reason := self.result["improvement_withheld"]:
            raise NoEstimate(reason)

    def _fitted_q(self) -> None:
        from action_gap.offline.fqe import Problem

        memory, policy = self.memory, self.policy
        opens = memory.steps == 0
        if not opens.any():
            raise NoEstimate("the data lacks the first step of every episode")
        refuse_without_values(memory, self.gamma)
        chosen = policy.choose(memory.observations, memory.allowed)
        self._check_support(chosen)
        starts, first_actions = memory.observations[opens], chosen[opens]
        problem = Problem(memory, self.gamma, policy, self.horizon.decisions)
        self.result |= {"fqe_settled": False, "fqe_steps": self.steps or problem.default_steps()}
        fitted = self._settled_fit(problem, _RESAMPLES, starts, first_actions)
        self.result["fqe_settled"] = True
        counts = fitted.counts[np.unique(memory.episode_ids, return_inverse=True)[1][opens]]
        drew_a_start = counts.any(axis=0)
        value, *resampled = np.average(
            fitted.values(starts, first_actions)[:, drew_a_start], axis=0, weights=counts[:, drew_a_start]
        )
        interval = None
        if (clusters := len(np.unique(memory.clusters[opens]))) > 1 and len(resampled) > 1:
            found = from_resamples(value, np.array(resampled), clusters)
            # The fit has no weights of its own. At best, it rests evenly on the rows that took the policy's action.
            alike = chosen == memory.actions if memory.spec.discrete else np.ones(len(memory), bool)
            decisions = (self.gamma ** (memory.steps * memory.irresolution)).sum() / len(starts)
            interval = _interval(found, alike * decisions / max(alike.sum(), 1), memory)
            if found.error > max(self._spread_of_returns, abs(value - fitted.offset), fitted.typical_reward):
                raise NoEstimate("its fits to resamples of the episodes differ by more than the logged returns do")
        self._record("fqe", float(value), interval)
        self.fitted = fitted

    def _record(self, name: str, value: float, interval: tuple[float, float] | None) -> None:
        if not self.horizon.allows(value):
            raise NoEstimate(self.horizon.impossible())
        clipped = self.horizon.clipped
        self.result |= {f"{name}_value": clipped(value), f"{name}_interval": interval and tuple(map(clipped, interval))}

    def _check_support(self, chosen: np.ndarray) -> None:
        rows = self.memory if self.memory.usable.all() else self.memory.select(self.memory.usable)
        if rows.spec.discrete and len(unseen := np.setdiff1d(chosen, rows.actions)):
            labels = listing(rows.spec.actions.decode(unseen).tolist())
            raise NoEstimate(f"the policy takes an action whose outcome this data never shows ({labels})")
        if rows.cluster_count < 2:
            return
        precedents = Precedents(rows, self.seed)
        share = precedents.unsupported_share(chosen[self.memory.usable])
        visits = precedents.unsupported_visits(self.policy, self.gamma)
        self.result |= {"unsupported_share": share, "unsupported_visits": visits}
        if visits > _UNSUPPORTED:
            raise NoEstimate(f"about {visits:.0%} of the policy's own decisions would be unlike anything in these logs")

    @cached_property
    def _spread_of_returns(self) -> float:
        """The standard deviation of what was earned from each logged state on."""
        returns = self.memory.returns(self.gamma)
        return float(np.ma.masked_invalid(returns).std() or 0.0)

    def _settled_fit(
        self, problem: "Problem", resamples: int, states: np.ndarray, actions: np.ndarray
    ) -> "FittedEvaluation":
        """A fit whose mean value of those pairs is alike in the last two quarters of its updates."""
        from action_gap.offline.fqe import FittedEvaluation

        steps, every = self.steps or problem.default_steps(), len(states) // _MOST_START_STATES + 1
        fitted = FittedEvaluation(problem, steps, resamples, self.seed)
        trace = _traced_fit(fitted, steps, states[::every], actions[::every])
        _, _, earlier, later = (float(quarter.mean()) for quarter in np.array_split(trace, 4))
        # A value near 0 is judged by the size of the logged returns instead, unless it has had no time to leave 0.
        usual = max(2 * self._spread_of_returns, fitted.typical_reward or abs(fitted.offset))
        size = max(abs(later - fitted.offset), usual * (steps >= problem.default_steps()))
        if steps < _CHECKPOINTS or not abs(later - earlier) <= _SETTLED * size:
            raise NoEstimate(
                f"its fit has not settled in {steps:,} updates, and was still moving by {abs(later - earlier):.3g}. "
                "Raise --ope-steps"
            )
        # A brief fit also comes to rest when its learning rate runs out, so a longer one must agree with it.
        if (longer := min(_LONGER * steps, problem.default_steps())) >= 2 * steps:
            second = FittedEvaluation(problem, longer, 0, self.seed)
            moved = abs(_traced_fit(second, longer, states[::every], actions[::every])[-1] - trace[-1])
            if not moved <= _SETTLED * max(size, usual):
                raise NoEstimate(
                    f"its fit has not settled in {steps:,} updates, as one of {longer:,} differs by {moved:.3g}. "
                    "Raise --ope-steps"
                )
        return fitted

    def _weighted(self) -> None:
        paths = LoggedPaths.of(self.memory, self.gamma)
        if not self.overlap:
            raise NoEstimate("a policy with one continuous action for each state never matches a logged action")
        taken = self.overlap.nuisances.decisions.of_taken(self.overlap.divisors)
        memory, probabilities = paths.memory, paths.chances(taken)
        actions = paths.actions_of(self.policy)
        weights = ImportanceWeights((actions == memory.actions) / probabilities, memory.steps)
        paths.refuse_impossible(weights.followed, probabilities)
        last = int(memory.steps[paths.discounts >= _NEGLIGIBLE].max())
        effective, mean = weights.effective_episodes(last), weights.mean(last)
        self.result |= {"effective_episodes": effective, "mean_weight": mean}
        self._check_weights(effective, mean, weights.episodes)
        # An estimated chance near 0 is mostly error. A few such rows can bring the mean weight to 1 by themselves.
        shown = self.overlap.shown[paths.kept][np.arange(len(memory)), actions]
        if not has_chances(memory) and (share := 1 - shown.mean()) > _UNSUPPORTED:
            raise NoEstimate(f"in {share:.0%} of logged states the logs almost never take the policy's action")
        rewards = paths.discounts * memory.rewards

        def estimated(statistic: Callable[[np.ndarray], float]) -> tuple[float, tuple[float, float] | None]:
            found = bootstrapped(statistic, memory.clusters[paths.first], effective, self.seed)
            return found.value, _interval(found, paths.discounts * weights.shares(), memory)

        self.result["wpdis_value"], self.result["wpdis_interval"] = estimated(partial(weights.total, rewards))
        if self.fitted:
            terms = self._model_terms(self.fitted, paths, actions)
            with self._noting("no doubly robust estimate"):
                self._record("dr", *estimated(partial(doubly_robust, weights, *terms)))

    def _check_weights(self, effective: float, mean: float, episodes: int) -> None:
        """With very few episodes, every estimate is already called rough, and the mean weight is mostly luck."""
        if not effective:
            raise NoEstimate("no logged episode follows the policy to its end")
        if effective < min(_FEW_EPISODES, episodes / 2):
            raise NoEstimate(f"its weights rest on {effective:.1f} effective episode(s) of {episodes:,}")
        if episodes < _FEW_EPISODES or _MEAN_WEIGHTS[0] <= mean <= _MEAN_WEIGHTS[1]:
            return
        problem = f"the mean importance weight is {mean:.2g}, where it should be 1"
        if mean < 1:
            raise NoEstimate(f"{problem}, so the logs lack much of what the policy would do")
        if not has_chances(self.memory):
            raise NoEstimate(f"{problem}, so the behaviour depends on more than the state")
        self.warnings.append(f"Check action_prob, or log more episodes: {problem}.")

    def _model_terms(
        self, fitted: "FittedEvaluation", paths: LoggedPaths, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Start values [E] and discounted Bellman errors [N], by the networks that never saw each episode.

        A network that has seen a row has fitted some of its noise, which would then go uncorrected.
        """
        memory, stages = paths.memory, paths.stages(self.policy)
        judges = fitted.counts == 0
        judges[:, 0] = ~judges.any(axis=1)
        judges = judges[paths.episode]
        values = np.average(fitted.values(memory.observations, actions, memory.steps, stages), axis=1, weights=judges)
        next_values = np.roll(values, -1)
        next_values[paths.last] = 0.0
        if len(cut := paths.last[(memory.usable & ~memory.terminated)[paths.last]]):
            reached = memory.next_observations[cut]
            next_stages = (stages[cut] + 1) % (self.policy.irresolution // memory.irresolution)
            allowed = None if memory.next_allowed is None else memory.next_allowed[cut]
            holds = (next_stages > 0) & (True if allowed is None else allowed[np.arange(len(cut)), actions[cut]])
            next_actions = np.where(holds, actions[cut], self.policy.choose(reached, allowed))
            later = fitted.values(reached, next_actions, memory.steps[cut] + 1, next_stages)
            next_values[cut] = np.average(later, 1, judges[cut])
        errors = memory.rewards + self.gamma**memory.durations * next_values - values
        return values[paths.first], paths.discounts * np.where(memory.usable, errors, 0.0)

    def _behaviour(self) -> None:
        paths = LoggedPaths.of(self.logs, self.gamma)
        returns, clusters = paths.returns(), paths.memory.clusters[paths.first]
        logged = clustered_mean(returns, clusters)
        self.result |= {
            "logged_discounted_return": logged.value,
            "logged_discounted_interval": logged.interval(USUAL_LEVEL),
        }
        continued = clustered_mean(returns + self._unlogged_tails(paths), clusters)
        self.result |= {"behaviour_value": continued.value, "behaviour_value_interval": continued.interval(USUAL_LEVEL)}

    def _unlogged_tails(self, paths: LoggedPaths) -> np.ndarray:
        """What the behaviour would have gone on to earn [E] in episodes that were cut short, discounted."""
        from action_gap.offline.fqe import Problem

        memory, last = paths.memory, paths.last
        known, is_cut = memory.usable[last], ~memory.terminated[last]
        if (is_cut * paths.discounts[last]).mean() < _NEGLIGIBLE**2:
            return np.zeros(len(last))
        refuse_without_values(memory, self.gamma)
        problem = Problem(memory, self.gamma, None, last_decision(memory))
        states = np.where((known & is_cut)[:, None], memory.next_observations[last], memory.observations[last])
        fitted = self._settled_fit(problem, 0, states[is_cut], problem.decide(states[is_cut]))
        values = fitted.values(states, problem.decide(states), memory.steps[last] + known)[:, 0]
        # With no end state, the last row's own value stands in for its reward and all that follows.
        tails = np.where(known, self.gamma ** memory.durations[last] * values, values - memory.rewards[last])
        return is_cut * paths.discounts[last] * tails


def _interval(found: Estimate, weights: np.ndarray, rows: Memory) -> tuple[float, float] | None:
    """For a sum of the rewards times `weights` [N], whose rows may all have missed an outcome that is rare."""
    surprises = rows.rewards - rows.rewards.mean(dtype=np.float64)
    return guarded(found, weights, surprises, np.zeros(len(rows)), rows.clusters).interval(USUAL_LEVEL)


def _traced_fit(fitted: "FittedEvaluation", steps: int, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Run the fit, and return the mean value of those pairs at evenly spaced points along it."""
    trace = []
    with progress_bar("Estimating values", steps) as advance:
        for count in np.diff(np.linspace(0, steps, _CHECKPOINTS + 1).astype(int)).tolist():
            try:
                fitted.loop.run(count)
            except DivergenceError as error:
                raise NoEstimate("its fit diverged") from error
            trace.append(fitted.values(states, actions).mean())
            advance(count)
    return np.array(trace)
