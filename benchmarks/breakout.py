"""Offline learners on MinAtar's Breakout, beside d3rlpy's DiscreteCQL: breakout.py [replay] [player] [speed].

The logs are our own dqn's: every step of its training, or episodes of the finished player with some random actions.
Both sides have one network, batch size and number of updates, and play the same episodes. If our guards find that
values ran away, they fit again with half as many updates, and the line says so.
"""

import functools
import warnings

import numpy as np
from common import peer_python, report, run_parts, run_peer

import action_gap
from action_gap.offline.configs import CqlConfig

ENV, EPISODES, SEEDS = "MinAtar/Breakout-v1", 200, range(3)
LOGGED_EPISODES, EPSILON = 1000, 0.1
UPDATES, BATCH = CqlConfig.steps, 32


class PeerPolicy(action_gap.Policy):
    """The network that the peer wrote, which must repeat the peer's own actions."""

    def __init__(self, spec, path):
        self.spec, self.irresolution, stored = spec, 1, np.load(path)
        self._layers = [stored[f"arr_{index}"] for index in range(6)]
        assert np.mean(self.decide(stored["states"].transpose(0, 2, 3, 1)) == stored["actions"]) > 0.99

    def decide(self, features):
        filters, shifts, hidden, hidden_bias, output, output_bias = self._layers
        patches = np.lib.stride_tricks.sliding_window_view(np.asarray(features, np.float32), (3, 3), axis=(1, 2))
        maps = np.einsum("bhwcij,fcij->bfhw", patches, filters, optimize=True) + shifts[:, None, None]
        units = maps.clip(0).reshape(len(maps), -1) @ hidden.T + hidden_bias
        return (units.clip(0) @ output.T + output_bias).argmax(axis=1)


@functools.cache
def trained():
    return action_gap.train("dqn", ENV, envs=8, rollout=4, record="replay.parquet", out="dqn")


def played(policy):
    return action_gap.measure_returns(policy, ENV, EPISODES)


def peer_fit(logs, updates):
    """Its policy, and its updates a second."""
    arrays = {"actions": logs.actions, "rewards": logs.rewards, "terminals": logs.terminated}
    pictures = np.asarray(logs.observations, np.uint8).transpose(0, 3, 1, 2)
    np.savez("logs.npz", observations=pictures, timeouts=logs.truncated & ~logs.terminated, **arrays)
    found = run_peer(peer_python("d3rlpy"), "d3rlpy_breakout.py", "logs.npz", 0, updates, BATCH, "peer.npz")
    return PeerPolicy(logs.spec, "peer.npz"), found["updates_per_second"]


def compared(logs):
    logged = logs.episode_returns().mean()
    print(f"{len(logs):,} logged steps, with a mean return of {logged:.2f}")
    theirs = played(peer_fit(logs, UPDATES)[0]).mean()
    report("  d3rlpy's DiscreteCQL", theirs)
    for algo in ("cql", "fqi"):
        policies = [action_gap.learn(logs, algo=algo, seed=seed) for seed in SEEDS]
        returns = [played(policy).mean() for policy in policies]
        if causes := [cause for policy in policies if (cause := policy.record.details.get("penalised_for"))]:
            print(f"  {algo} was penalised for: {', '.join(causes)}")
        least = max(logged, theirs) if algo == "cql" else logged
        yield report(f"  {algo} ({', '.join(f'{each:.2f}' for each in returns)})", np.mean(returns), least=least)


def replay():
    trained()
    yield from compared(action_gap.Memory.load("replay.parquet"))


def player():
    yield from compared(action_gap.generate(ENV, LOGGED_EPISODES, behaviour=trained().policy(), epsilon=EPSILON))


def speed():
    logs, updates = action_gap.generate(ENV, LOGGED_EPISODES, behaviour="uniform"), 3000
    ours = action_gap.fit(logs, algo="cql", steps=updates, guards=False, out="timed").summary["steps_per_second"]
    theirs = peer_fit(logs, updates)[1]
    print(f"Updates of cql a second: {ours:.0f}, and d3rlpy's {theirs:.0f}")
    yield report("  Times as fast", ours / theirs, least=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore", action_gap.ActionGapWarning)
    run_parts(replay, player, speed)
