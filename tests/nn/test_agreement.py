"""TensorFlow, in this process, against JAX, in one that cannot import TensorFlow."""

from pathlib import Path

import numpy as np
import pytest
from nn import every_fit
from nn.processes import run_under_jax

import action_gap
from action_gap.agents import AGENTS
from action_gap.offline import LEARNERS

pytestmark = pytest.mark.tensorflow


def test_every_learner_and_agent_is_compared():
    compared = {name.split()[0] for name in every_fit.LEARNERS}
    assert compared == {name for name in LEARNERS.built_in if LEARNERS[name].neural} - {"auto"}
    assert set(every_fit.AGENTS) == set(AGENTS)


@pytest.mark.ci
@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["fqi", "ppo"], id="a sample"),
        pytest.param(every_fit.LEARNERS, id="learners", marks=pytest.mark.slow),
        pytest.param(every_fit.AGENTS, id="agents", marks=pytest.mark.slow),
    ],
)
def test_losses_agree_and_each_backend_loads_the_others_runs(names):
    ours, theirs = Path("tensorflow"), Path("jax")
    for name in names:
        every_fit.fit(name, ours)
    run_under_jax(every_fit.__file__, theirs, ours, *names)
    for name in names:
        first, second = action_gap.Run(ours / name), action_gap.Run(theirs / name)
        assert (first.summary["backend"], second.summary["backend"]) == ("tensorflow", "jax")
        assert "jax" in second.provenance["versions"] and "tensorflow" not in second.provenance["versions"]
        losses = [run.metrics.filter(like="loss").dropna(how="all") for run in (first, second)]
        losses = losses if name != "trpo" else [run.metrics[["kl", "improvement"]].dropna() for run in (first, second)]
        assert len(losses[0]) >= 5
        np.testing.assert_allclose(*losses, rtol=1e-4, atol=1e-4, err_msg=name)
        own = [np.load(folder / f"{name}.npy") for folder in (ours, theirs)]
        np.testing.assert_allclose(*own, rtol=1e-3, atol=1e-3, err_msg=name)
        loaded = [np.load(ours / f"{name}-as-loaded.npy"), every_fit.answers(second)]
        np.testing.assert_allclose(loaded, own, rtol=1e-5, atol=1e-5, err_msg=name)
