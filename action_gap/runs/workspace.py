"""What a run keeps while it is unfinished: a lock, and the state from which it can resume exactly.

Both are in a hidden folder beside the run's, so an older run of that name is untouched until the new one is whole.
"""

import itertools
import json
import sys
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from action_gap import __version__
from action_gap import common_options as common
from action_gap.backends import TITLES, current_backend
from action_gap.errors import DataError, DivergenceError, UsageError, brief, warn, with_flags
from action_gap.files import RUN, Output, PathLike, exclusive
from action_gap.files.ownership import remove_own, scratch_entries
from action_gap.runs.folder import RUNS, Run, is_run, record_of
from action_gap.runs.storage import read_arrays
from action_gap.runs.writing import folder_name
from action_gap.wording import flag_name

CHECKPOINT_SECONDS = common.CHECKPOINT_SECONDS.default
_SUFFIX, _STATE, _LOCK = ".unfinished", "state.npz", "lock"
_HASHED = ("dataset", "held-out set", "environment")
# Parts of an identity that matter only while a run is unfinished.
_NOT_IN_RUNS = ("streaming", "record")
# However large the state, saving it takes at most this share of the time.
_SAVING_SHARE = 0.05

# Nested dicts and lists of arrays and JSON values.
State = dict[str, Any]


class DamagedCheckpoint(DataError):
    pass


class Workspace:
    """`saved` is the state to resume from, and `finished` the run if there is nothing left to do."""

    def __init__(self, output: Output, identity: Mapping[str, Any], seconds: float) -> None:
        self.output, self.out, self.folder = output, output.shown, _hidden(output.path)
        self.saved: State | None = None
        self.finished: Run | None = None
        self.identity, self._seconds = json.loads(json.dumps(identity)), seconds
        self._due = time.monotonic() + seconds

    @property
    def has_state(self) -> bool:
        return (self.folder / _STATE).exists()

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: State) -> None:
        start, arrays = time.monotonic(), []

        def set_aside(array: np.ndarray) -> dict[str, int]:
            arrays.append(array)
            return {"array number": len(arrays)}

        text = json.dumps({"release": __version__, "identity": self.identity, "state": state}, default=set_aside)
        with Output(self.folder / _STATE, force=True).draft() as draft:
            np.savez(draft, np.frombuffer(text.encode(), np.uint8), *arrays)
        end = time.monotonic()
        self._due = end + (self._seconds and max(self._seconds, (end - start) / _SAVING_SHARE))

    def discard(self) -> None:
        (self.folder / _STATE).unlink(missing_ok=True)

    def prepare(self, resume: bool, force: bool) -> None:
        if resume and self.has_state:
            self.saved = self._read()
        elif resume and is_run(self.out) and record_of(run := Run(self.out)).finished:
            if whole := _if_whole(run, force):
                self._refuse_other_release(run.provenance["versions"]["actiongap"])
            self._refuse_changes({name: self.identity.get(name) for name in _NOT_IN_RUNS} | identity_of(run))
            self.finished = whole
        else:
            if self.has_state and not force:
                raise DataError(f"{self.out} is unfinished. Pass --resume to go on with it, or --force to start again.")
            self.output.force = force
            self.output.check()
            self.discard()
            if resume:
                warn(f"{self.out} has no checkpoint to resume from, so it starts from the beginning.")

    def _read(self) -> State:
        try:
            arrays = read_arrays(self.folder / _STATE)
            stored = json.loads(
                arrays["arr_0"].tobytes(),
                object_hook=lambda item: arrays[f"arr_{item['array number']}"] if "array number" in item else item,
            )
            identity, state = stored["identity"], stored["state"]
        except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
            raise DamagedCheckpoint(
                f"The checkpoint of {self.out} is damaged ({brief(error)}). Start again with --force and no --resume."
            ) from error
        self._refuse_other_release(stored.get("release"))
        self._refuse_changes(identity)
        # Each backend has its own variables and random numbers. Finished members name none, and suit both.
        if (began := state.get("backend", current_backend())) != current_backend():
            raise DataError(f"This run began under {TITLES.get(began, began)}. Resume it with --backend {began}.")
        return state

    def _refuse_other_release(self, release: str | None) -> None:
        if release != __version__:
            raise DataError(
                f"Another release of this package began {self.out}, and only that one can resume it. Use that "
                "release, or start again with --force and no --resume."
            )

    def _refuse_changes(self, earlier: Mapping[str, Any]) -> None:
        changes = [
            f"the {name} differs" if name in _HASHED else f"{flag_name(name)} was {was}, not {now}"
            for name, now in self.identity.items()
            if (was := earlier.get(name, "not set")) != now
        ]
        if changes:
            raise DataError(
                f"Cannot resume {self.out}: {'; '.join(changes)}. Repeat its first command, or choose another --out."
            )


def _if_whole(run: Run, force: bool) -> Run | None:
    """A config can say that a run is finished when its weights are gone. With `force`, such a run starts again."""
    try:
        run.policy(), run.summary
    except DataError as error:
        if not force:
            raise DataError(f"{with_flags(error)} There is nothing to resume, but --force starts it again.") from error
        warn(f"{run} has missing or damaged files, so it starts again.")
        return None
    return run


def identity_of(run: Run) -> dict[str, Any]:
    """What a finished run shows of the identity that `fit` or `train` gave it."""
    record = record_of(run)
    datasets = {"dataset": record.dataset, "held-out set": record.held_out}
    hashes = {name: reference and reference["hash"] for name, reference in datasets.items()}
    hashes["environment"] = record.env_fingerprint
    usual = {"algo": record.algo, "env": record.environment, "env_kwargs": record.env_kwargs, "eval_every": None}
    return usual | record.options | hashes


def refuse_early(
    out: PathLike | None, resume: bool, force: bool, options: Mapping[str, Any], inputs: Iterable[object] = ()
) -> None:
    """What can be refused before any data is read."""
    if resume and (own := [name for name, value in options.items() if callable(value) or hasattr(value, "get_config")]):
        warn(f"Only the name of your own {own[0]} can be compared with the run's. It must be the same one.")
    if out is not None and not resume:
        Output(out, RUN, force=force or (_hidden(Path(out)) / _STATE).exists(), inputs=inputs)


@contextmanager
def workspace(
    out: PathLike | None,
    name: str,
    identity: Mapping[str, Any],
    *,
    resume: bool,
    force: bool,
    seconds: float = CHECKPOINT_SECONDS,
    inputs: Iterable[object] = (),
) -> Iterator[Workspace]:
    """Hold `out`, or else a new folder under runs/ or the newest unfinished one, against other processes."""
    made_runs = out is None and not RUNS.exists()
    if out is None:
        out = _newest_unfinished(name) if resume else _claim(name)
    # A resumed run replaces what its first command was allowed to. For any other, `prepare` applies `force`.
    space = Workspace(Output(out, RUN, force=True, inputs=inputs), identity, seconds)
    is_over = False
    try:
        with exclusive(space.folder / _LOCK, out):
            try:
                space.prepare(resume, force)
                yield space
                space.discard()
            except DivergenceError:  # it would only diverge again
                space.discard()
                raise
            finally:
                if is_over := not space.has_state:
                    remove_own(space.folder, [_LOCK, *scratch_entries(space.folder)])
    finally:
        if is_over and sys.platform == "win32":  # where the lock's file stays for as long as it is held
            remove_own(space.folder, [_LOCK])
        if made_runs:
            with suppress(OSError):
                RUNS.rmdir()


def _hidden(out: Path) -> Path:
    return out.resolve().parent / f".{out.resolve().name}{_SUFFIX}"


def _claim(name: str) -> Path:
    """Runs that start together never get the same name, as only one can make its hidden folder."""
    try:
        RUNS.mkdir(exist_ok=True)
        for number in itertools.count(1):
            if not (path := RUNS / folder_name(name, number)).exists():
                with suppress(FileExistsError):
                    _hidden(path).mkdir(parents=True)
                    break
    except OSError as error:
        raise DataError(f"Cannot write under {RUNS}: {error.strerror}. Choose a folder with --out.") from error
    return path


def _newest_unfinished(name: str) -> Path:
    states = {RUNS / path.parent.name[1 : -len(_SUFFIX)]: path for path in RUNS.glob(f".*{_SUFFIX}/{_STATE}")}
    if not states:
        raise UsageError(f"There is no unfinished run under {RUNS}/. Name one with --out, or leave out --resume.")
    return max(states, key=lambda run: (run.name.startswith(folder_name(name)), states[run].stat().st_mtime))
