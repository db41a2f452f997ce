"""An oracle in a run folder. Its equations are not stored: `oracles.read_oracle` takes them from its environment."""

from pathlib import Path

import numpy as np

SOLUTION_FILE = "values.npz"


class StoredOracle:
    """Gives a policy `save`. `solution` names the attributes that hold what `OracleProblem.solve` found."""

    solution: tuple[str, ...] = ()

    def save(self, folder: Path) -> None:
        np.savez(folder / SOLUTION_FILE, **{name: getattr(self, name) for name in self.solution})
