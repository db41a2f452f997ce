"""An accelerator beside the CPU, under JAX: accelerator.py [--device NAME] [--trial]. The last line is JSON.

It runs from a checkout that is not installed. It needs neither TensorFlow nor DuckDB.
With no accelerator it runs on the CPU, and judges no target of speed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import report

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ["KERAS_BACKEND"] = "jax"

import action_gap
from action_gap.envs.oracles import OracleProblem
from action_gap.envs.tasks import Task, usual_gamma
from action_gap.jobs.device_checks import known_problem
from action_gap.metrics import compare_gaps
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FqiConfig
from action_gap.runs.storage import on_device
from action_gap.training.choices import learner_and_config

MEMBERS = 16
# Each task's learner, which is the one that `auto` keeps there, and its episodes.
TASKS = {"pendulum": ("planner", 120), "converse": ("model", 1000)}
OPTIONS = {"min_support": 0}
WIDE = {"hidden": (128, 128), "batch_size": 256, "guards": False}  # the plain update, and nothing around it


def agreement(env, device, steps):
    warnings.simplefilter("ignore", action_gap.ActionGapWarning)
    (algo, episodes), task, gamma = TASKS[env], Task.named(env), usual_gamma(Task.named(env).id, {})
    logs, fresh = action_gap.generate(env, episodes), action_gap.generate(env, episodes // 5, seed=1)
    policy = action_gap.learn(logs, algo=algo, gamma=gamma, device=device, steps=steps, **OPTIONS)
    problem = OracleProblem(task, logs.spec, gamma, 1, 256)
    truth = problem.policy(problem.solve()).q_values(fresh.observations)
    return compare_gaps(policy.q_values(fresh.observations), truth)["agreement"]


def seconds_an_update(members, device, updates):
    """Of that many fits as one program, after compiling."""
    from action_gap.nn.runtime.with_jax.stacking import run_stacked

    logs, loops = known_problem()[0], []
    for seed in range(members):
        config = FqiConfig(irresolution=1, gamma=0.5, seed=seed, **WIDE)
        LEARNERS["fqi"]._function()(config, logs, lambda phase, loop, *_, **__: loops.append(loop))
    if members == 1:
        for count in (0, updates):
            loops[0].run(count)
        assert loops[0].device == device
        return loops[0].seconds_an_update
    recordings = run_stacked([loop.program for loop in loops], [updates])
    assert recordings[0].device == device
    return sum(recording.seconds for recording in recordings) / updates


def picture_updates_a_second(device, updates):
    """Of the default fit, on pictures of the size of MinAtar's Breakout."""
    rng, rows = np.random.default_rng(0), 2000
    pictures, ends = rng.random((rows, 10, 10, 4)) < 0.1, np.arange(rows) % 50 == 49
    logs = action_gap.Memory.from_arrays(pictures, rng.integers(3, size=rows), rng.random(rows), terminated=ends)
    config, loops = learner_and_config(logs, "fqi", {"guards": False})[1], []
    LEARNERS["fqi"]._function()(config, logs, lambda phase, loop, *_, **__: loops.append(loop))
    for count in (0, updates):
        loops[0].run(count)
    assert loops[0].device == device
    return 1 / loops[0].seconds_an_update


def members_fit(most_together, device, steps):
    """The seconds of a whole fit with members, with building, compiling and checks, and the members' values."""
    os.environ["ACTIONGAP_TOGETHER"] = str(most_together)
    (logs, states, _), started = known_problem(), time.perf_counter()
    policy = action_gap.learn(logs, algo="fqi", gamma=0.5, members=MEMBERS, device=device, steps=steps)
    return time.perf_counter() - started, np.array([member.q_values(states) for member in policy.members])


def measure(device, is_trial):
    is_real = not device.startswith("/CPU")
    members, updates, steps = (2, 2, 2) if is_trial else (64, 5000, 20_000) if is_real else (64, 100, 400)
    found = {"device": device, "members": members}
    if not is_trial:
        found["checks"] = action_gap.check_devices()
        for check in found["checks"]:
            print(check)
            yield check["passed"]

    alone, together = (seconds_an_update(count, device, updates) for count in (1, members))
    found |= {"times_as_long": together / alone, "member_updates_per_second": members / together}
    print(f"An update at 128 x 128, batch 256: {alone * 1e3:.3g} ms alone, {together * 1e3:.3g} ms for {members}")
    yield report("  Times as long", together / alone, most=3 if is_real else None)
    yield report("  Member-updates a second", members / together, least=500_000 if is_real else None)

    found["breakout_updates_per_second"] = picture_updates_a_second(device, updates)
    yield report("Updates a second on pictures of Breakout's size, batch 32", found["breakout_updates_per_second"])

    if not is_trial:
        # Together comes first, so that it is the one to pay for the programs that both need.
        (together, values), (apart, expected) = (members_fit(most, device, steps) for most in (MEMBERS, 1))
        found |= {"seconds_together": together, "seconds_apart": apart}
        print(f"A whole fit of {MEMBERS} members: {together:.1f} s as one program, {apart:.1f} s one after another")
        yield report("  Mean distance between their values", np.abs(values - expected).mean(), most=0.02)

    # The CPU's fits run meanwhile in other processes, which must leave the accelerator alone.
    os.environ["JAX_PLATFORMS"] = "cpu"
    with ProcessPoolExecutor(len(TASKS), multiprocessing.get_context("spawn")) as pool:
        on_cpu = {env: pool.submit(agreement, env, "/CPU:0", None) for env in TASKS if is_real}
        for env in ["converse"] if is_trial else TASKS:
            found[env] = {device: (here := agreement(env, device, steps if is_trial else None))}
            yield report(f"Agreement on {env}", here)
            if is_real:
                found[env]["/CPU:0"] = on_cpu[env].result()
                yield report("  From the CPU's", abs(here - on_cpu[env].result()), most=0.02)
    print(json.dumps(found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="By default, the first accelerator.")
    parser.add_argument("--trial", action="store_true", help="Only see that it runs.")
    asked, start = parser.parse_args(), time.perf_counter()
    accelerators = [name for name in action_gap.list_devices() if not name.startswith("/CPU")]
    with on_device(asked.device or next(iter(accelerators), "/CPU:0")) as chosen:
        results = list(measure(chosen, asked.trial))
    results.append(time.perf_counter() - start < 8 * 60)
    print(f"It took {time.perf_counter() - start:.0f} s, of the 480 allowed.", file=sys.stderr)
    sys.exit(not all(results))
