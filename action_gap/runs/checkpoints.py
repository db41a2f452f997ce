"""The folder of a run in training. From its first checkpoint on it is a whole run, whatever ends the process."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from action_gap.files import atomic_output
from action_gap.runs.folder import Run, is_run
from action_gap.runs.writing import claim_folder, refuse_unless_replaceable, write_run


class TrainingFolder:
    """`path` holds the latest checkpoint's files, and every checkpoint as a run of its own under checkpoints/.

    An older run at `out` stays as it is until the new one has finished. Until then `path` is beside it.
    """

    def __init__(self, out: Path, earlier: str | None) -> None:
        """`earlier` is the name of the folder that an interrupted run was using."""
        self._out, target = out, out.resolve()
        if earlier is None and out.is_dir() and any(out.iterdir()):
            earlier = claim_folder(f"{target.name}-unfinished", target.parent).name
        self.path = out if earlier in (None, target.name) else target.with_name(earlier or "")

    def checkpoint(self, name: str, *contents: Any, **more: Any) -> None:
        """Takes what `write_run` does after its folder."""
        if not is_run(self.path):
            write_run(self.path, *contents, **more)  # whole or not at all, which copying files up is not
        self._show(write_run(self.path / "checkpoints" / name, *contents, **more, force=True).path)

    def finish(self, *contents: Any, **more: Any) -> Run:
        final = write_run(self.path / ".final", *contents, **more, force=True).path
        self._show(final)
        shutil.rmtree(final, ignore_errors=True)
        if self.path != self._out:
            refuse_unless_replaceable(self._out, force=True)
            with atomic_output(self._out, force=True) as draft:
                shutil.copytree(self.path, draft)  # not a move, which a failure would lose along with the draft
            shutil.rmtree(self.path)
        return Run(self._out)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def _show(self, run: Path) -> None:
        """Copy a run's files up. The config goes last, so that it never calls older weights finished."""
        for source in sorted(run.rglob("*"), key=lambda path: path.name == "config.json"):
            if source.is_file():
                with atomic_output(self.path / source.relative_to(run), force=True) as draft:
                    shutil.copyfile(source, draft)
