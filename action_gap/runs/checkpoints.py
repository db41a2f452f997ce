"""The folder of a run in training. From its first checkpoint on it is a whole run, whatever ends the process."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from action_gap.errors import warn
from action_gap.files import RUN, Output
from action_gap.files.ownership import LIST, claimed, own_entries, remove_own
from action_gap.runs.folder import Run, is_run
from action_gap.runs.writing import claim_folder, write_run


class TrainingFolder:
    """`path` holds the latest checkpoint's files, and every checkpoint as a run of its own under checkpoints/.

    An older run at `out` stays as it is until the new one has finished. Until then `path` is beside it.
    """

    def __init__(self, out: Output, earlier: str | None) -> None:
        """`earlier` is the name of the folder that an interrupted run was using."""
        self._out, target = out, out.path
        if earlier is None and target.is_dir() and any(target.iterdir()):
            earlier = claim_folder(f"{target.name}-unfinished", target.parent).name
        self._is_beside = earlier not in (None, target.name)
        self.path = target.with_name(earlier or "") if self._is_beside else out.shown

    def checkpoint(self, name: str, *contents: Any, **more: Any) -> None:
        """Takes what `write_run` does after its folder."""
        if not is_run(self.path):
            write_run(Output(self.path, RUN), *contents, **more)  # whole or not at all, which copying files up is not
        self._show(write_run(Output.in_run(self.path, f"checkpoints/{name}", RUN), *contents, **more).path)

    def finish(self, *contents: Any, **more: Any) -> Run:
        final = write_run(Output.in_run(self.path, ".final", RUN), *contents, **more).path
        self._show(final)
        remove_own(final, own_entries(final, RUN))
        if self._is_beside:
            self._move_to_out()
        return Run(self._out.shown)

    def remove(self, name: str) -> None:
        """Delete a file that an earlier attempt added."""
        if name in claimed(self.path, RUN):
            (self.path / name).unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def _show(self, run: Path) -> None:
        """Copy a run's files up. The config goes last, so that it never calls older weights finished."""
        for name in sorted(own_entries(run, RUN), key=lambda name: name == "config.json"):
            if name != LIST and (run / name).is_file():
                with Output.in_run(self.path, name).draft() as draft:
                    shutil.copyfile(run / name, draft)

    def _move_to_out(self) -> None:
        ours = own_entries(self.path, RUN)
        with self._out.draft() as draft:  # a copy, as a failure would lose moved files along with the draft
            draft.mkdir()
            for name in ours:
                (draft / name).mkdir() if (self.path / name).is_dir() else shutil.copy2(self.path / name, draft / name)
        remove_own(self.path, ours)
        if self.path.exists():
            warn(f"The run has moved to {self._out}. What else was put in {self.path} is still there.")
