"""`td3bc` and `iql` beside d3rlpy's, on medium logs of Hopper and HalfCheetah. Name parts to run only those.

It needs the `mujoco` extra. Logs, d3rlpy's actors and all returns are kept in the folder that ACTIONGAP_LOCOMOTION
names, so nothing is made twice. Delete our `.json` files there after changing a learner.
"""

import contextlib
import json
import os
from pathlib import Path

import numpy as np
from common import HERE, peer_python, report, run_parts, run_peer
from peers.playing import episode_returns, saved_actor

import action_gap
from action_gap.offline.configs import ActorCriticConfig

KEPT = Path(os.environ.get("ACTIONGAP_LOCOMOTION", HERE / ".peers" / "locomotion")).resolve()
LOGGED_EPISODES = {"Hopper-v5": 600, "HalfCheetah-v5": 200}
ALGOS, SEEDS, UPDATES, EPISODES = ("td3bc", "iql"), (0, 1, 2), 50_000, 20


def logs(env):
    """Our file, and the same rows for d3rlpy."""
    KEPT.mkdir(parents=True, exist_ok=True)
    ours, theirs = KEPT / f"{env}_train.parquet", KEPT / f"{env}.hdf5"
    if not ours.exists():
        with contextlib.chdir(KEPT):
            action_gap.generate_medium_dataset(env, episodes=LOGGED_EPISODES[env], eval_episodes=0, out=KEPT)
    if not theirs.exists():
        action_gap.export_dataset(ours, theirs)
    return ours, theirs


def peer(env, algo, updates, hidden, *last):
    arguments = logs(env)[1], algo, 0, updates, ",".join(map(str, hidden)), *last
    return run_peer(peer_python("d3rlpy"), "d3rlpy_continuous.py", *arguments)


def played(env, algo, seed):
    """Each episode's return. The seed "d3rlpy" stands for its one run."""
    kept = KEPT / f"{env}-{algo}-{seed}.json"
    if not kept.exists():
        if seed == "d3rlpy":
            if not (actor := kept.with_suffix(".npz")).exists():
                peer(env, algo, UPDATES, ActorCriticConfig.hidden, actor, "untimed")
            act = saved_actor(actor)
        else:
            act = action_gap.fit(logs(env)[0], algo=algo, steps=UPDATES, seed=seed, holdout=0).policy().act
        kept.write_text(json.dumps(episode_returns(act, env, EPISODES)[1].tolist()))
    return np.array(json.loads(kept.read_text()))


def returns():
    """Noise is two standard errors of the difference, if d3rlpy's seeds vary as ours do."""
    for env in LOGGED_EPISODES:
        logged = action_gap.Dataset(logs(env)[0])
        low, high = logged.metadata.reference_returns
        print(f"{env}: {len(logged):,} rows with a mean return of {logged.info()['mean_return']:,.0f}")
        for algo in ALGOS:
            ours, theirs = np.array([played(env, algo, seed).mean() for seed in SEEDS]), played(env, algo, "d3rlpy")
            variance = ours.var(ddof=1) / len(ours) + max(ours.var(ddof=1), theirs.var(ddof=1) / len(theirs))
            scores = 100 * (np.array([ours.mean(), theirs.mean()]) - low) / (high - low)
            print(f"  {algo}: {ours.round()}, d3rlpy {theirs.mean():.0f}; normalised means {scores.round(1)}")
            yield report("    Less d3rlpy's", ours.mean() - theirs.mean(), least=-round(2 * variance**0.5))


def speed():
    """On Hopper, with our default layers and with d3rlpy's. Use an idle machine."""
    for algo in ALGOS:
        for hidden in (ActorCriticConfig.hidden, (256, 256)):
            run = action_gap.fit(logs("Hopper-v5")[0], algo=algo, steps=1_000, hidden=hidden, holdout=0)
            ours = run.summary["steps_per_second"]
            theirs = peer("Hopper-v5", algo, 200, hidden, "actor.npz")["updates_per_second"]
            print(f"{algo} with layers {hidden}: {ours:,.0f} updates a second, d3rlpy {theirs:,.0f}")
            yield report("  Times d3rlpy's rate", ours / theirs, least=3)


if __name__ == "__main__":
    run_parts(returns, speed)
