"""Whether the planner suits the data. Distances are relative to an action's effect, which the gap is made of."""

import numpy as np
from scipy.spatial import KDTree

from action_gap.inference.estimate import clustered_mean
from action_gap.metrics import action_gaps
from action_gap.nn.dynamics import Steps
from action_gap.offline.planner.mesh import interpolation
from action_gap.offline.planner.policy import TOLERANCE, PlannerPolicy
from action_gap.offline.planner.simulator import Simulator

_FEW_ENDINGS = 30
_PROBES = 1000
_NOISE_REACH = 3
_NEARBY_ROWS_PER_ACTION = 50
_MOST_COMPARED_ROWS, _MOST_NOISY_ROWS = 100_000, 20_000
# For each diagnostic: the value above which it warns, and what that means.
_LIMITS = {
    "state_error": (
        0.1,
        "its held-out error in the next state is {:.3g} of an action's effect, "
        "so the system is noisy, partly observed or under-sampled",
    ),
    "reward_error": (0.1, "its held-out error in the reward is {:.3g} of the rewards' spread"),
    "support_distance": (
        0.1,
        "next states lie {:.3g} of an action's effect from its support, so there are too many dimensions for --support",
    ),
    "ending_error": (0.5, "it misses or invents endings at {:.3g} times the number logged"),
    "value_bias": (
        0.1,
        "an action's logged outcomes differ in mean value from its model's by {:.3g} of the mean gap, "
        "so random events matter",
    ),
    "untried_share": (0.1, "the logs leave some action untried near {:.3g} of their states"),
    "mask_error": (0.5, "its features tell which actions are allowed with {:.3g} of a blind guess's errors"),
    "error_memory": (
        0.25,
        "its errors persist from step to step with a correlation of {:.3g}, "
        "so the system is partly observed or under-sampled",
    ),
}
# These measure the noise itself, which a planner that averages over it need not fear.
_NOISE_ITSELF = ("state_error", "reward_error", "ending_error")


def action_effect(simulator: Simulator, states: np.ndarray, actions: np.ndarray) -> float:
    """How far apart the actions' next states are. Where they hardly differ, a hundredth of the states' spread."""
    by_action = np.stack([simulator.step(states, action)[0] for action in actions])
    return max(float(np.linalg.norm(np.ptp(by_action, axis=0), axis=1).mean()), 0.01)


def usual_size(errors: np.ndarray) -> float:
    """Their mean length, without the few collisions that would swamp it."""
    lengths = np.linalg.norm(errors, axis=1)
    return float(lengths[lengths <= np.quantile(lengths, 0.99)].mean())


def diagnose(
    policy: PlannerPolicy,
    steps: Steps,
    clusters: np.ndarray,
    held_out: np.ndarray,
    allowed: np.ndarray | None,
    rng: np.random.Generator,
) -> dict[str, float | None]:
    simulator, actions = policy.simulator, policy.plan.actions
    reached, rewards, goes_on = simulator.step(steps.state, steps.action)
    shuffled = rng.permutation(len(steps.ends))[: _MOST_NOISY_ROWS if policy.noise else _MOST_COMPARED_ROWS]
    sample = Steps(*(column[shuffled] for column in steps))
    gaps = np.nan_to_num(action_gaps(policy.action_values(sample.state[:_PROBES])))  # 0 if one action was logged
    repeats = policy.irresolution / policy.plan.model_steps
    resolution = max(TOLERANCE * repeats * float(np.abs(rewards).max()), 1e-300)
    endings, offered = int(steps.ends.sum()), np.True_ if allowed is None else allowed[shuffled[:_PROBES]][:, actions]
    found: dict[str, float | None] = {
        "endings": endings,
        "ending_error": float((goes_on == steps.ends).sum() / max(endings, 1)),
        "value_bias": repeats * _value_bias(policy, sample, clusters[shuffled]) / max(float(gaps.mean()), resolution),
        "untried_share": _untried_share(steps, sample.state[:_PROBES], actions, offered),
        "unresolved_share": float((gaps < resolution).mean()),
    }
    if not held_out.any():
        return {**dict.fromkeys(("state_error", "reward_error", "support_distance")), **found}
    states, outcome = steps.state[held_out], steps.outcome[held_out]
    effect, errors = action_effect(simulator, states, actions), steps.state + steps.outcome[:, :-1] - reached
    if policy.noise:
        found["error_memory"] = _error_memory(steps, errors, effect)
    # Two steps on, since the state after one may itself be in the mesh.
    probes = simulator.step(simulator.step(states, actions[0])[0], actions[-1])[0]
    # Noise blurs the values over its own reach, so the mesh need be no finer than that.
    reach = max(effect, usual_size(errors[held_out]) * _NOISE_REACH) if policy.noise else effect
    reward_spread = float(steps.outcome[:, -1].std())
    return {
        "state_error": usual_size(errors[held_out]) / effect,
        "reward_error": float(np.abs(rewards[held_out] - outcome[:, -1]).mean() / reward_spread)
        if np.ptp(steps.outcome[:, -1])
        else 0.0,
        "support_distance": float(policy.tree.query(probes)[0].mean() / reach),
        **found,
    }


def omits_random_events(diagnostics: dict[str, float | None]) -> bool:
    return any((diagnostics[name] or 0) > _LIMITS[name][0] for name in ("value_bias", "ending_error"))


def _value_bias(policy: PlannerPolicy, steps: Steps, clusters: np.ndarray) -> float:
    """The worst action's mean error in one step's worth. A model of median outcomes omits rare ones."""
    later = interpolation(policy.tree, steps.state + steps.outcome[:, :-1]) @ policy.plan.values
    logged, worst = steps.outcome[:, -1] + policy.step_discount * ~steps.ends * later, 0.0
    for action in np.unique(steps.action):
        reward, moves = policy.one_step(steps.state[steps.action == action], action)
        errors = logged[steps.action == action] - reward - policy.step_discount * (moves @ policy.plan.values)
        chance = (
            3 * np.nan_to_num(clustered_mean(errors, clusters[steps.action == action]).error) if policy.noise else 0
        )
        worst = max(worst, abs(float(errors.mean())) - chance)
    return worst


def _error_memory(steps: Steps, errors: np.ndarray, effect: float) -> float:
    """The correlation of each error with the next. True noise has none, and errors far below `effect` do not count."""
    reached = steps.state[:-1] + steps.outcome[:-1, :-1]
    follows = np.flatnonzero(np.isclose(reached, steps.state[1:]).all(axis=1) & ~steps.ends[:-1] & ~steps.ends[1:])
    if not len(follows):
        return 0.0
    first, second = errors[follows], errors[follows + 1]
    variance = np.mean(np.square(first) + np.square(second), axis=0).sum() / 2
    return float(np.abs(np.mean(first * second, axis=0)).sum() / (variance + (0.1 * effect) ** 2))


def _untried_share(steps: Steps, probes: np.ndarray, actions: np.ndarray, allowed: np.ndarray | np.bool_) -> float:
    """Of probes whose nearest rows all lack some `allowed` [P, A] action. The model cannot be checked there."""
    nearby = KDTree(steps.state).query(probes, [_NEARBY_ROWS_PER_ACTION * len(actions)])[0][:, 0]
    nearest = [KDTree(steps.state[steps.action == action]).query(probes)[0] for action in actions]
    return float((np.max(np.transpose(nearest) * allowed, axis=1) > nearby).mean())


def warnings_for(policy: PlannerPolicy, diagnostics: dict[str, float | None]) -> list[str]:
    reasons = [
        meaning.format(value) + f" (the limit is {limit})"
        for name, (limit, meaning) in _LIMITS.items()
        if (value := diagnostics.get(name)) is not None and not value <= limit
        if not (policy.noise and name in _NOISE_ITSELF)
    ]
    if diagnostics["state_error"] is None:
        reasons.append("there are too few rows to check its model on")
    features = policy.spec.features
    is_used = np.abs(policy.reduction.kept).max(axis=1) > 0.01 if policy.reduction else np.ones(len(features), bool)
    if any(used and (feature.categories or 0) > 2 for feature, used in zip(features, is_used, strict=True)):
        reasons.append("it interpolates between categories as if they were amounts, which --algo tabular does not")
    found = [f"Do not trust this planner's values: {'; '.join(reasons)}. Try --algo auto."] if reasons else []
    if 0 < (diagnostics["endings"] or 0) < _FEW_ENDINGS:
        found.append(f"Only {diagnostics['endings']} row(s) terminate, so the planner may misplace where episodes end.")
    if (unresolved := diagnostics["unresolved_share"] or 0) > 0.5:
        found.append(f"{unresolved:.0%} of the planner's gaps are below its solver's tolerance: read them as near 0.")
    return found
