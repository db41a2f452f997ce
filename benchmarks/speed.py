"""Fits beside d3rlpy, the first release and the machine's limit, and datasets beside Minari. Use an idle machine."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from common import (
    BACKENDS,
    command,
    median_seconds,
    medians_in_turns,
    peer_python,
    release_seconds,
    report,
    run_parts,
    run_peer,
)

import action_gap
from action_gap.backends import THREAD_VARIABLES
from action_gap.offline import LEARNERS
from action_gap.offline.configs import PRESETS, FqiConfig
from action_gap.runs.storage import on_device

EPISODES = 500
RELEASE = "7a121e5"
SIDE = 2048  # of the square matrices; neither half nor twice that is faster


def in_process(backend, threads, function, *arguments, **options):
    """A new one, as a process takes its backend and its number of threads only once. None is every core."""
    settings = {"KERAS_BACKEND": backend} | (dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {})
    with mock.patch.dict(os.environ, settings), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def with_loop(measure, algo, **options):
    """`measure` the loop that `fit` would run."""
    found = []
    learner = LEARNERS[algo]
    config, memory = learner.config(irresolution=1, **options), action_gap.generate("pendulum")
    with on_device("/CPU:0"):
        learner._function()(config, memory, lambda phase, loop, *_, **__: found.append(measure(loop)))
    return found[0]


def seconds_per_update(loop, updates=1000):
    loop.run(2)
    return median_seconds(lambda: loop.run(updates), 5) / updates


def in_turns(loop):
    """Seconds per compiled update and per eager one, and the best float32 operations a second on square matrices.

    They take turns, so that a busy spell slows all alike. Which library multiplies fastest depends on the CPU.
    """
    from keras import ops

    from action_gap.nn.runtime.compiling import compiled as compile_with_xla

    square = np.ones((SIDE, SIDE), np.float32)
    tensor = ops.convert_to_tensor(square)
    under_xla = compile_with_xla(ops.matmul, tensor, tensor)
    works = [lambda: loop.run(50), lambda: loop.run_eagerly(5)]
    works += [
        lambda: square @ square,
        lambda: np.asarray(tensor @ tensor),
        lambda: np.asarray(under_xla(tensor, tensor)),
    ]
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
    found = {backend: in_process(backend, None, with_loop, in_turns, "regression", **recipe) for backend in BACKENDS}
    for backend, (compiled, eager, peak) in found.items():
        print(
            f"Reference update on {backend}: {compiled * 1e3:.3g} ms, {eager * 1e3:.3g} eager; {peak / 1e9:.0f} GFLOP/s"
        )
    yield report("  Times the eager rate, on tensorflow", found["tensorflow"][1] / found["tensorflow"][0], least=5)
    faster, peak = min(BACKENDS, key=found.get), max(each[2] for each in found.values())
    share = operations(1000, [60, 512, 256, 2], 1) / found[faster][0] / peak
    yield report(f"  Share of the best matrix-multiply rate, on {faster}", share, least=0.7)


def q_update():
    """On one thread, as the command chooses, and with the plain network that the peer has."""
    ours = partial(
        in_process,
        threads=1,
        function=partial(with_loop, seconds_per_update, "fqi"),
        gamma=0.99,
        hidden=(128, 128),
        guards=False,
    )
    works = {"d3rlpy": lambda: d3rlpy_fit((128, 128), 1000)[0], **{each: partial(ours, each) for each in BACKENDS}}
    seconds = medians_in_turns(works)
    faster = min(BACKENDS, key=seconds.get)
    print(
        "Q update, 128 x 128, batch 256, in ms: "
        + ", ".join(f"{who} {each * 1e3:.3g}" for who, each in seconds.items())
    )
    yield report(f"  Times d3rlpy's rate, on {faster}", seconds["d3rlpy"] / seconds[faster], least=22)


def whole_fit():
    """Each has run once before, so that files are read and programs are compiled."""
    command("gen-dataset", "pendulum", "--force")
    works = {RELEASE: lambda: release_seconds(RELEASE, "fit")} | {
        each: lambda each=each: command("fit", "--backend", each)[1] for each in BACKENDS
    }
    medians_in_turns(works, 1)
    seconds = medians_in_turns(works, 5) | {"d3rlpy": d3rlpy_fit(FqiConfig.hidden, FqiConfig.steps)[1]}
    print("A default fit, whole command, in s: " + ", ".join(f"{who} {each:.1f}" for who, each in seconds.items()))
    faster = min(BACKENDS, key=seconds.get)
    yield report(f"  Times faster than the d3rlpy script, on {faster}", seconds["d3rlpy"] / seconds[faster], least=8)
    yield report(f"  Times faster than {RELEASE}, on {faster}", seconds[RELEASE] / seconds[faster], least=1.7)


def members():
    """On a CPU: a process for each core, which is the default, against one program."""
    command("gen-dataset", "pendulum", "--force")
    fit = partial(command, "fit", "--members", 8, "--backend", "jax", "--device", "cpu")
    apart, together = fit()[1], fit("--workers", 1, ACTIONGAP_TOGETHER="8")[1]
    print(f"8 members on jax: {apart:.1f} s apart, {together:.1f} s as one program")
    yield report("  The default's speed over the other's", together / apart, least=1)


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
    run_parts(datasets, updates, q_update, whole_fit, members)
