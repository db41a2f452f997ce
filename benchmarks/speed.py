"""Fits beside d3rlpy, eager TensorFlow and the machine's limit, and datasets beside Minari. Use an idle machine."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from common import command, median_seconds, peer_python, report, run_parts, run_peer

import action_gap
import action_gap.nn  # its settings for TensorFlow
from action_gap.offline import LEARNERS
from action_gap.offline.configs import PRESETS, FqiConfig

EPISODES = 500
SIDE = 2048  # of the square matrices; neither half nor twice that is faster


def on_threads(threads, function, *arguments, **options):
    """In a new process, as TensorFlow takes its number of threads only once. 0 is every core."""
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(function, *arguments, **options).result()
    del os.environ["TF_NUM_INTRAOP_THREADS"]
    return result


def with_loop(measure, algo, **options):
    """`measure` the loop that `fit` would run."""
    found = []
    learner = LEARNERS[algo]
    config, memory = learner.config(irresolution=1, **options), action_gap.generate("pendulum")
    learner._function()(config, memory, lambda phase, loop, *_: found.append(measure(loop)))
    return found[0]


def seconds_per_update(loop, updates=1000):
    loop.run(2)
    return median_seconds(lambda: loop.run(updates), 5) / updates


def in_turns(loop):
    """Seconds per compiled update and per eager one, and the best float32 operations a second on square matrices.

    They take turns, so that a busy spell slows all alike. Which library multiplies fastest depends on the CPU.
    """
    import tensorflow as tf

    square = np.ones((SIDE, SIDE), np.float32)
    tensor, under_xla = tf.constant(square), tf.function(tf.matmul, jit_compile=True)
    works = [lambda: loop.run(50), lambda: loop.run_eagerly(5)]
    works += [lambda: square @ square, lambda: tensor @ tensor, lambda: under_xla(tensor, tensor)]
    compiled, eager, *products = np.median([[median_seconds(work) for work in works] for _ in range(15)], axis=0)
    return compiled / 50, eager / 5, 2 * SIDE**3 / min(products)


def operations(batch, widths, forward_passes):
    """Of an update's matrix products: the forward passes, the kernels' gradients, and the hidden layers' gradients."""
    sizes = np.multiply(widths[:-1], widths[1:])
    return 2 * batch * ((forward_passes + 1) * sizes.sum() + sizes[1:].sum())


def d3rlpy_fit(hidden, count):
    """Its seconds per update, and those of the whole script."""
    memory = action_gap.generate("pendulum")
    flags = {"terminals": memory.terminated, "timeouts": memory.truncated}
    np.savez("log.npz", observations=memory.observations, actions=memory.actions, rewards=memory.rewards, **flags)
    python, start = peer_python("d3rlpy"), time.perf_counter()
    return run_peer(python, "d3rlpy_dqn.py", "log.npz", count, *hidden), time.perf_counter() - start


def updates():
    recipe = {name: value for name, value in PRESETS["reference"].items() if name != "algo"}
    compiled, eager, peak = on_threads(0, with_loop, in_turns, "regression", **recipe)
    print(f"Reference update: {compiled * 1e3:.3g} ms compiled, {eager * 1e3:.3g} ms eager")
    yield report("  Times the eager rate", eager / compiled, least=5)
    share = operations(1000, [60, 512, 256, 2], 1) / compiled / peak
    yield report(f"  Share of {peak / 1e9:.0f} GFLOP/s", share, least=0.7)

    peer = d3rlpy_fit((128, 128), 1000)[0]
    ours = on_threads(1, with_loop, seconds_per_update, "fqi", gamma=0.99, hidden=(128, 128))  # as the command chooses
    print(f"Q update, 128 x 128, batch 256: {ours * 1e3:.3g} ms, d3rlpy's DQN {peer * 1e3:.3g} ms")
    yield report("  Times d3rlpy's rate", peer / ours, least=10)
    yield report(f"  Share of {peak / 1e9:.0f} GFLOP/s", operations(256, [3, 128, 128, 2], 2) / ours / peak)


def whole_fit():
    command("gen-dataset", "pendulum", "--force")
    ours, theirs = np.median([command("fit")[1] for _ in range(3)]), d3rlpy_fit(FqiConfig.hidden, FqiConfig.steps)[1]
    print(f"A default fit, whole command: {ours:.1f} s, the d3rlpy script {theirs:.1f} s")
    yield report("  Times faster", theirs / ours, least=8)


def datasets():
    peer = run_peer(peer_python("minari"), "minari_pendulum.py", Path.cwd() / "minari", EPISODES)
    rows, plain = 200 * EPISODES, {"episodes": EPISODES, "eval_episodes": 0, "balance": False, "force": True}
    variants = {
        "uniform held torques, as Minari's": {"behaviour": "uniform", "counterfactual": ()},
        "random networks": {"counterfactual": ()},
        "random networks and counterfactuals": {},
    }
    print(f"Minari: generates {peer['generate']:,.0f} steps/s, reads {peer['read']:,.0f} rows/s")
    for label, options in variants.items():
        generating = rows / median_seconds(partial(action_gap.generate_dataset, "pendulum", **plain, **options))
        reading = rows / median_seconds(partial(action_gap.Memory.load, "datasets/pendulum_train.parquet"), 9)
        print(f"{label}: generates {generating:,.0f} steps/s, reads {reading:,.0f} rows/s")
        # Counterfactuals simulate twenty more steps for each logged one, and add six columns that Minari lacks.
        is_alike = "counterfactual" in options
        yield report("  Times Minari's generation", generating / peer["generate"], least=30 if is_alike else None)
        yield report("  Times Minari's reading", reading / peer["read"], least=20 if is_alike else None)


if __name__ == "__main__":
    run_parts(datasets, updates, whole_fit)
