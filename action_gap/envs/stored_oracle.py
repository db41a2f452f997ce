"""An oracle in a run folder. Its equations are not stored: they are those of the environment that the run names."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.envs.tasks import Task
from action_gap.errors import DataError
from action_gap.spec import Spec


class StoredOracle:
    """Gives a policy `save` and `load`. `solution` names the attributes that hold what `OracleProblem.solve` found."""

    solution: tuple[str, ...] = ()

    def save(self, folder: Path) -> None:
        np.savez(folder / "values.npz", **{name: getattr(self, name) for name in self.solution})

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Any:
        from action_gap.envs.oracles import OracleProblem  # which imports this module

        config = json.loads((folder / "config.json").read_bytes())
        if (task := Task.recorded(config["environment"], config.get("env_kwargs", {}))) is None:
            raise DataError("its environment is not registered")
        problem = OracleProblem(task, spec, config["gamma"], irresolution)
        if reason := problem.refusal():
            raise DataError(reason)
        with np.load(folder / "values.npz", allow_pickle=False) as arrays:
            return problem.policy(dict(arrays))
