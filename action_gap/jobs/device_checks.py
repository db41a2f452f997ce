"""Which devices are present, and whether each fits a known problem as the CPU does."""

import time
from typing import Any

import numpy as np

from action_gap import common_options as common
from action_gap.backends import choose_backend, current_backend
from action_gap.data.memory import Memory
from action_gap.errors import ActionGapError, with_flags
from action_gap.jobs.learning import run_learner
from action_gap.keywords import with_options
from action_gap.runs.storage import on_device
from action_gap.training.choices import learner_and_config
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import prepare
from action_gap.training.streaming import DEFAULT_GIGABYTES

_CPU = "/CPU:0"
_GAMMA = 0.5
_OPTIONS = {"gamma": _GAMMA, "steps": 3000, "hidden": (64, 64), "trace_every": 1000, "min_support": 0, "guards": False}
# Values run from about -2 to 3. Float32 rounds them by about 1e-6, and TF32 or bfloat16 by 1e-3 or more.
_MOST = {"error": 0.02, "difference": 0.02, "rounding": 1e-4}


@with_options()
def list_devices(*, backend: str | None = common.BACKEND) -> list[str]:
    """The devices that the backend can use, such as "/CPU:0"."""
    choose_backend(backend)
    from action_gap.nn.runtime.devices import present_devices

    return present_devices()


@with_options()
def check_devices(*, backend: str | None = common.BACKEND) -> list[dict[str, Any]]:
    """Fit a small problem with known action values on each device, and compare the result with the CPU's.

    Returns:
        A dict for each `device`, with the `backend`, where it really `ran_on`, its `updates_per_second`, and the whole
        fit's `seconds`. `error` is the mean distance of its values from the true ones, and `difference` that from the
        CPU's fit. `rounding` is the most that it changes the values of the CPU's own weights. `problem` says why it
        has not `passed`.
    """
    devices, (logs, states, truth) = list_devices(backend=backend), known_problem()
    results, on_cpu = [], None
    for device in sorted(devices, key=lambda name: name != _CPU):
        result: dict[str, Any] = {"device": device, "backend": current_backend()}
        result |= dict.fromkeys(("ran_on", "updates_per_second", "seconds", *_MOST))
        try:
            with on_device(device):
                policy, facts = _fit(logs)
                on_cpu = on_cpu or policy
                result |= facts | _distances(policy, on_cpu, states, truth)
            problem = _problem(result)
        except ActionGapError as error:
            problem = with_flags(error)
        results.append(result | {"passed": problem is None, "problem": problem})
    return results


def known_problem(rows: int = 10_000) -> tuple[Memory, np.ndarray, np.ndarray]:
    """Logs, and fresh states [N, 2] with their true action values [N, 2].

    A step from (x, y) pays x, and leads to (x / 2, -y). The second action also pays y, and moves x on by a half.
    """
    rng = np.random.default_rng(0)
    (states, fresh), actions = rng.uniform(-1, 1, (2, rows, 2)), rng.integers(2, size=rows)
    reached = states * [0.5, -1] + np.outer(actions, [0.5, 0])
    rewards, ends = states[:, 0] + actions * states[:, 1], np.ones(rows, bool)
    logs = Memory.from_arrays(states, actions, rewards, next_observations=reached, truncated=ends)

    x, y = fresh.T
    worth_of_x = 1 / (1 - _GAMMA / 2)
    lead, next_lead = (_GAMMA * worth_of_x / 2 + sign * y for sign in (1, -1))
    later = (next_lead.clip(min=0) + _GAMMA * lead.clip(min=0)) / (1 - _GAMMA**2)
    first = worth_of_x * x + _GAMMA * later
    return logs, fresh, np.column_stack([first, first + lead])


def _fit(logs: Memory) -> tuple[Any, dict[str, Any]]:
    started, (algo, config) = time.perf_counter(), learner_and_config(logs, "fqi", _OPTIONS)
    data = prepare(logs, algo, config, None, 0, DEFAULT_GIGABYTES)
    policy = run_learner(algo, config, data, monitor := Monitor(data, None)).policy
    rate = monitor.progress.steps / monitor.progress.update_seconds
    return policy, {"ran_on": monitor.device, "updates_per_second": rate, "seconds": time.perf_counter() - started}


def _distances(policy: Any, on_cpu: Any, states: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    values, expected = policy.q_values(states), on_cpu.q_values(states)
    policy.model.set_weights(on_cpu.model.get_weights())
    return {
        "error": float(np.abs(values - truth).mean()),
        "difference": float(np.abs(values - expected).mean()),
        "rounding": float(np.abs(policy.q_values(states) - expected).max()),
    }


def _problem(result: dict[str, Any]) -> str | None:
    if result["ran_on"] != result["device"]:
        return f"The updates ran on {result['ran_on']}."
    over = [
        f"Its {name} is {result[name]:.2g}, above {most:g}." for name, most in _MOST.items() if not result[name] <= most
    ]
    return " ".join(over) or None
