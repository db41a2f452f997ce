"""The default `fit`, with no option but the dataset, on logs of other people's tasks and on known gaps.

LunarLander needs `pip install Box2D pygame-ce`. ACTIONGAP_NOISY_LOGS is as in noisy_logs.py. `timing` needs git, and an
idle machine.
"""

from functools import partial
from pathlib import Path

import noisy_logs
import numpy as np
from common import command, medians_in_turns, peer_python, release_seconds, report, run_parts, run_peer
from noisy_rules import rule_logs
from peers.playing import episode_returns

import action_gap
from action_gap.metrics import compare_gaps

SEEDS, EPISODES, GAMMA = (0, 1, 2), 100, 0.99
EARLIER_RELEASE = "946d3ce"


def fitted(logs, seed, **options):
    return action_gap.fit(logs, seed=seed, **options).policy()


def median(what, values, **target):
    return report(f"{what}, median of {np.round(values, 3).tolist()}", np.median(values), **target)


def lunar_lander():
    found = []
    for seed in SEEDS:
        logs = rule_logs("LunarLander-v3", seed)
        policy = fitted(logs, seed)
        starts, returns, discounted = episode_returns(policy.act, "LunarLander-v3", EPISODES, GAMMA)
        claimed = policy.q_values(starts).max(axis=1).mean()
        found.append((logs.episode_returns().mean(), returns.mean(), claimed, abs(claimed - discounted.mean())))
    logged, returns, claimed, errors = np.transpose(found)
    yield median("LunarLander, the logs' return", logged)
    yield median("LunarLander, return", returns, least=100)
    yield median("LunarLander, value at the start", claimed)
    yield median("LunarLander, its distance from the true discounted return", errors, most=50)


def other_tasks():
    for env in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0"):
        found = []
        for seed in SEEDS:
            logs = rule_logs(env, seed)
            arrays = {"observations": logs.observations, "actions": logs.actions, "rewards": logs.rewards}
            np.savez("logs.npz", **arrays, terminals=logs.terminated, timeouts=logs.truncated & ~logs.terminated)
            theirs = run_peer(peer_python("d3rlpy"), "d3rlpy_returns.py", "logs.npz", env, seed, EPISODES)
            ours = episode_returns(fitted(logs, seed).act, env, EPISODES)[1].mean()
            found.append((logs.episode_returns().mean(), theirs, ours))
        logged, theirs, ours = np.transpose(found)
        yield median(f"{env}, the logs' return", logged)
        yield median(f"{env}, d3rlpy's DQN", theirs)
        yield median(f"{env}, return", ours, least=max(np.median(logged), np.median(theirs)))


def known_gaps():
    for name, agreement, regret in (("converse", 0.78, 0.10), ("gusty20", 0.80, None)):
        (states, truth), gamma = noisy_logs.fresh_states(name), noisy_logs.GAMMAS[noisy_logs.TASKS[name][0]]
        policies = (fitted(noisy_logs.logs(name, seed), seed, gamma=gamma) for seed in SEEDS)
        scores = [compare_gaps(policy.q_values(states), truth) for policy in policies]
        yield median(f"{name}, agreement", [each["agreement"] for each in scores], least=agreement)
        yield median(f"{name}, relative regret", [each["relative_regret"] for each in scores], most=regret)
        yield median(f"{name}, gap error", [each["gap_error"] for each in scores])
    training, _ = action_gap.generate_dataset("pendulum")
    scores = action_gap.evaluate([action_gap.fit(training, seed=seed) for seed in SEEDS], episodes=1, plots=False)
    yield median("Pendulum, agreement", [each["agreement"] for each in scores], least=0.83)


def timing():
    paths = [next(iter(action_gap.generate_dataset(env, force=True))) for env in ("pendulum", "converse")]
    for env in ("LunarLander-v3", "CartPole-v1"):
        paths.append(Path(f"{env}.parquet"))
        rule_logs(env, 0).save(paths[-1])
    for path in paths:
        seconds = medians_in_turns(
            {
                "earlier": partial(release_seconds, EARLIER_RELEASE, "fit", path),
                "now": lambda path=path: command("fit", path)[1],
            }
        )
        yield report(
            f"{path.stem}: {seconds['now']:.1f} s, over {EARLIER_RELEASE}'s",
            seconds["now"] / seconds["earlier"],
            most=1.5,
        )


if __name__ == "__main__":
    run_parts(lunar_lander, other_tasks, known_gaps, timing)
