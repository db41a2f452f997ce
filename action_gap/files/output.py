"""`Output`: a path that has been resolved once and checked, and the only thing that is written to."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from action_gap.errors import DataError, UsageError, brief, warn
from action_gap.files import ownership, paths, replacing
from action_gap.files.kinds import FILE, RUN, Kind, is_dataset
from action_gap.files.paths import PathLike

_MOST_NAMED = 3


class NameClash(DataError):
    """The new output needs the name of a file that is not ours. Only a finished draft can show that."""


class Output:
    """Make it before long work, as it refuses at once what it can. Then write inside `with output.draft()`.

    `inputs` are all that the job reads; those that are not paths are ignored. The output may be none of them, contain
    none, and replace no part of one. `made_from` are inputs too, but with `force` a dataset may replace one of them.
    `path` is the resolved path, and `shown` the same place as the user would name it.
    """

    def __init__(
        self,
        path: PathLike,
        kind: Kind = FILE,
        *,
        force: bool = False,
        inputs: Iterable[object] = (),
        made_from: Iterable[object] = (),
    ) -> None:
        self.kind, self.force, self.path = kind, force, paths.resolved(path)
        self.shown = paths.usable(path, self.path)
        self._name = os.fspath(path) or "."
        self._run: tuple[Path, str] | None = None
        with self._explained():
            if kind.may_be_file and os.path.basename(path) in ("", ".", "..") and not self.path.is_dir():  # noqa: PTH119
                raise UsageError(f"{self} names a folder, and the output is {kind.name}. Give its whole name.")
            sources = _paths(made_from)
            replaced = [one for one in sources if paths.is_same(one, self.path) and is_dataset(one)]
            self.replaces_input = bool(replaced)
            for source in (*_paths(inputs), *(one for one in sources if one not in replaced)):
                self._refuse_overlap(source)
            self._replaceable()

    @classmethod
    def in_run(cls, run: PathLike, name: str, kind: Kind = FILE) -> Self:
        """An addition to a run, such as a plot. It replaces only an earlier one of ours, and goes when the run does."""
        folder = paths.resolved(run)
        output = cls(Path(run, name), kind, force=True)
        with output._explained():
            place, listed = folder / name, ownership.claimed(folder, RUN)
            if place.is_symlink() or (place.exists() and listed and name not in listed):
                raise DataError(f"actiongap did not write {output}, and will not replace it. Move it away.")
        output._run = folder, name
        return output

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self._name

    def check(self) -> None:
        """Refuse what may not be replaced, as things stand now."""
        with self._explained():
            self._replaceable()

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield a scratch path for the file or folder, which takes the output's place if the block succeeds."""
        with self._explained(), replacing.scratch_beside(self.path) as scratch:
            draft = scratch / "new" / (self.shown.name if self.shown.suffix else self.path.name)
            draft.parent.mkdir()
            yield draft
            if not self.kind.may_be_file:
                ownership.write_list(draft, self.kind, paths.names_under(draft))
            replacing.flush(draft)
            ours, others = self._replaceable()
            if clashes := [name for name in others if _clashes(draft, self.path, name)]:
                raise NameClash(
                    f"{self} holds {_some(clashes)}, which actiongap did not write, and the new output needs that "
                    "name. Move it away, or write somewhere else."
                )
            if self._run:
                ownership.add_to_list(self._run[0], RUN, [self._run[1]])
            left = replacing.move_into_place(draft, self.path, ours)
        if left:
            warn(f"Some of what was in {self} could not be moved or deleted. It is in {left}.")
        elif others:
            warn(f"{self} was replaced. It keeps {_some(others)}, which did not come with the older one.")

    def _replaceable(self) -> tuple[list[str], list[str]]:
        """Refuse, or give the entries of the older output that are ours, and the others."""
        path, kind = self.path, self.kind
        ours: list[str] = []
        others: list[str] = []
        if not os.path.lexists(path):
            return ours, others
        if paths.is_real_folder(path):
            ours = ownership.own_entries(path, kind)
            others = ownership.other_entries(path, ours) if ours else sorted(entry.name for entry in path.iterdir())
            self._refuse_folder(ours, others)
            if not ours:
                return ours, others
        elif not paths.is_regular(path):
            raise DataError(f"{self} is not a regular file, so even --force will not replace it. Choose another name.")
        elif not kind.may_be_file:
            raise DataError(f"{self} is not {kind.name}, so even --force will not replace it. Choose another name.")
        if not self.force:
            raise DataError(f"{self} already exists. Choose another name, or pass --force to replace it.")
        return ours, others

    def _refuse_folder(self, ours: list[str], others: list[str]) -> None:
        if others and (self.kind.may_be_file or not ours):
            what = "a dataset with" if ours else f"not {self.kind.name} that lists its own files, but a folder with"
            raise DataError(
                f"{self} is {what} other files in it ({_some(others)}), which even --force will not replace. "
                "Choose another name."
            )
        if self.kind.may_be_file and not ours:
            raise DataError(f"{self} is a folder, and the output is {self.kind.name}. Give its whole name.")
        if paths.is_within(Path.cwd(), self.path):
            raise DataError(f"{self} is or holds the current folder, so it cannot be replaced. Name a new folder.")
        for folder in (self.path, *(self.path / name for name in ours)):
            if folder.is_dir() and not os.access(folder, os.W_OK):
                raise DataError(f"Cannot write {self}: {paths.shortest(folder)} is read-only.")

    def _refuse_overlap(self, source: Path) -> None:
        real = Path(os.path.realpath(source))
        if not os.path.lexists(real):  # its reader will say so
            return
        held = [real / name for name in _parts_of(real)] if real.is_dir() else []
        links = [Path(os.path.realpath(part)) for part in held if part.is_symlink()]
        if paths.is_same(real, self.path):
            problem = "is also the input"
        elif self.path.is_dir() and any(paths.is_within(place, self.path) for place in (real, *links)):
            problem = "holds the input"
        elif any(paths.is_same(part, self.path) for part in held):
            problem = "is part of the input"
        elif held and paths.is_within(self.path, real) and _would_be_read(self.path, real, held):
            problem = "would become part of the input"
        else:
            return
        raise DataError(
            f"The output {self} {problem} {source}, which even --force will not touch. Choose another name."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DataError(
                f"Cannot write {self}: {os.strerror(error.errno) if error.errno else brief(error)}."
            ) from error


def refuse_overlapping(outputs: Sequence[Output]) -> None:
    """The outputs of one job must be apart. Names that differ only in case are one name on macOS and Windows."""
    folded = [Path(str(output.path).casefold()) for output in outputs]
    for first, outer in enumerate(outputs):
        for second, inner in enumerate(outputs):
            if first != second and (
                folded[second].is_relative_to(folded[first]) or paths.is_same(outer.path, inner.path)
            ):
                raise UsageError(f"The outputs {outer} and {inner} have the same path, or one holds the other.")


def _paths(inputs: Iterable[object]) -> list[Path]:
    return [Path(source) for source in inputs if isinstance(source, str | os.PathLike)]


def _parts_of(folder: Path) -> list[str]:
    """A run consists of its own files, so results may be put beside them. Any other folder is read whole."""
    return ownership.own_entries(folder, RUN) or list(paths.names_under(folder))


def _would_be_read(path: Path, folder: Path, held: list[Path]) -> bool:
    """A folder of Parquet files is read as one table, so a new one there would change it."""
    is_table = any(part.suffix == ".parquet" for part in held) and not ownership.claimed(folder, RUN)
    return is_table and path.suffix == ".parquet"


def _clashes(draft: Path, older: Path, name: str) -> bool:
    """Whether keeping that entry of the older output would displace, or be displaced by, one of the draft's."""
    new, old = draft / name, older / name
    if paths.is_real_folder(new) and paths.is_real_folder(old):
        return any(_clashes(new, old, entry.name) for entry in old.iterdir())
    return os.path.lexists(new) or any((draft / parent).is_file() for parent in Path(name).parents)


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
