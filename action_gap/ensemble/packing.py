"""A fitted policy as the bytes of its files, to pass between processes and into a checkpoint."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.errors import DataError
from action_gap.files.paths import names_under
from action_gap.policy import Policy
from action_gap.runs.storage import read_part, write_policy
from action_gap.spec import Spec


class Packed(NamedTuple):
    kind: str
    files: dict[str, np.ndarray]

    @classmethod
    def of(cls, policy: Policy) -> Self:
        with tempfile.TemporaryDirectory() as scratch:
            kind, folder = write_policy(policy, Path(scratch)), Path(scratch)
            names = [name for name in names_under(folder) if (folder / name).is_file()]
            return cls(kind, {name: np.fromfile(folder / name, np.uint8) for name in names})

    def unpacked(self, spec: Spec, irresolution: int) -> Any:
        """Call it with the device's scope open."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve()
            for name, content in self.files.items():
                if not (path := (folder / name).resolve()).is_relative_to(folder):
                    raise DataError(f"The checkpoint names a file outside its run, {name!r}. Start again with --force.")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.tobytes())
            return read_part(folder, self.kind, spec, irresolution)
