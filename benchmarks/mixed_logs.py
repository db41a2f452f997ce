"""Learners beside `bc`, on logs of Pendulum in which a good policy played one episode in five."""

import statistics

from common import report, run_parts
from peers.playing import mean_return

import action_gap

ENV, SEEDS, EPISODES = "Pendulum-v1", (0, 1, 2), 100


def mixed(good, poor, **exploration):
    """`poor` is a run, or None for random actions."""
    rest = {"behaviour": poor, **exploration} if poor else {"behaviour": "uniform"}
    parts = action_gap.generate(ENV, 20, behaviour=good, **exploration), action_gap.generate(ENV, 80, seed=1, **rest)
    return action_gap.Memory.merge(parts)


def beside_cloning(logs, *learners):
    print(f"{len(logs):,} rows with a mean return of {logs.info()['mean_return']:.0f}")
    cloned = None
    for options in ({"algo": "bc"}, *learners):
        returns = [mean_return(action_gap.learn(logs, **options, seed=seed).act, ENV, EPISODES) for seed in SEEDS]
        name, shown = (
            " ".join(f"{name}={value}" for name, value in options.items()),
            ", ".join(f"{value:.0f}" for value in returns),
        )
        yield report(f"{name}, mean return ({shown})", statistics.mean(returns), least=cloned)
        cloned = cloned or statistics.mean(returns)


def continuous():
    logs = mixed(action_gap.train("sac", ENV, steps=10_000, eval_episodes=0), None, noise=0.2)
    return beside_cloning(logs, {"algo": "cql", "steps": 3_000}, {"algo": "rebrac", "steps": 3_000})


def discrete():
    """The poor policy is a short-sighted one. Among random actions, the good one would still be the likeliest."""
    logs = mixed(*(action_gap.oracle(ENV, bins=3, gamma=gamma, grid=128) for gamma in (0.99, 0.5)), epsilon=0.2)
    return beside_cloning(logs, {"algo": "iql"})


if __name__ == "__main__":
    run_parts(continuous, discrete)
