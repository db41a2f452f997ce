"""The learners for narrow data on d3rlpy's tutorial logs, beside d3rlpy's own. Name parts to run only those."""

import statistics

from common import PUBLIC_DATA, peer_python, report, run_parts, run_peer
from peers.playing import mean_return, saved_actor

import action_gap
from action_gap.offline.configs import ActorCriticConfig

PENDULUM = PUBLIC_DATA / "d3rlpy_v1" / "pendulum_v1.1.0.h5"
CARTPOLE = PUBLIC_DATA / "d3rlpy_v1" / "cartpole_random_v1.1.0.h5"
SEEDS = (0, 1, 2)
UPDATES, TIMED_UPDATES = 5_000, 300
PENDULUM_EPISODES, CARTPOLE_EPISODES = 300, 50
CONTINUOUS = ("td3bc", "iql")
DISCRETE = ("planner", "regression", "fqi", "cql", "bcq")
PEER_HIDDEN = "256,256"  # d3rlpy's default


def fitted(path, algo, **options):
    return action_gap.fit(action_gap.import_dataset(path), algo=algo, holdout=0, **options)


def own_returns(path, algo, env, episodes, **options):
    return [mean_return(fitted(path, algo, seed=seed, **options).policy().act, env, episodes) for seed in SEEDS]


def peer(*settings):
    return run_peer(peer_python("d3rlpy"), "d3rlpy_continuous.py", PENDULUM, *settings, "actor.npz")


def peer_return(algo, seed):
    peer(algo, seed, UPDATES, PEER_HIDDEN)
    return mean_return(saved_actor("actor.npz"), "Pendulum-v1", PENDULUM_EPISODES)


def shown(returns):
    return ", ".join(f"{value:.1f}" for value in returns)


def pendulum():
    for algo in CONTINUOUS:
        ours = own_returns(PENDULUM, algo, "Pendulum-v1", PENDULUM_EPISODES, steps=UPDATES)
        theirs = [peer_return(algo, seed) for seed in SEEDS]
        median = statistics.median(ours)
        yield report(f"{algo}, median return ({shown(ours)})", median, least=-170)
        yield report(f"  Less d3rlpy's ({shown(theirs)})", median - statistics.median(theirs), least=0)


def speed():
    """Both sides get our default networks, which are smaller than d3rlpy's. Use an idle machine."""
    hidden = ",".join(map(str, ActorCriticConfig.hidden))
    for algo in CONTINUOUS:
        ours = fitted(PENDULUM, algo, steps=10 * TIMED_UPDATES).summary["steps_per_second"]
        theirs = peer(algo, 0, TIMED_UPDATES, hidden)["updates_per_second"]
        print(f"{algo}: {ours:,.0f} updates a second, d3rlpy {theirs:,.0f}")
        yield report("  Times d3rlpy's rate", ours / theirs, least=4)


def cartpole():
    medians = []
    for algo in DISCRETE:
        ours = own_returns(CARTPOLE, algo, "CartPole-v1", CARTPOLE_EPISODES)
        medians.append(statistics.median(ours))
        yield report(f"{algo} on CartPole, median return ({shown(ours)})", medians[-1])
    yield report("The best of them", max(medians), least=400)


if __name__ == "__main__":
    run_parts(pendulum, speed, cartpole)
