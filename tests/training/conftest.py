import pytest

import action_gap


@pytest.fixture(scope="session")
def quick_run(pendulum_files, tmp_path_factory):
    """Advantage learning at irresolution 10, fitted briefly. Tests must not change it."""
    options = {"algo": "al", "irresolution": 10, "gamma": 0.9, "steps": 300, "hidden": (16,)}
    return action_gap.fit(pendulum_files[0], out=tmp_path_factory.mktemp("quick") / "run", **options)


@pytest.fixture(scope="session")
def coarse_oracle(tmp_path_factory):
    return action_gap.oracle("pendulum", irresolution=10, gamma=0.9, grid=32, out=tmp_path_factory.mktemp("oracle"))


@pytest.fixture
def lake():
    """Files of random walks on a lake that does not slip, which cover every state and action."""
    options = {"episodes": 1500, "eval_episodes": 30, "env_kwargs": {"is_slippery": False}}
    return list(action_gap.generate_dataset("FrozenLake-v1", name="lake", **options))
