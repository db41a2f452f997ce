"""The datasets that a study's cells name: where each is, what identifies it, and making those that are missing."""

import hashlib
import json
import os
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from action_gap import __version__
from action_gap.backends import choose_backend, current_backend
from action_gap.data.columns import Fingerprint
from action_gap.data.dataset import Dataset
from action_gap.envs.generated_files import generate_dataset
from action_gap.runs.sources import eval_sibling
from action_gap.studies.cells import command_line, resumed
from action_gap.studies.environments import NamedEnvironments
from action_gap.studies.study import DATASET_KEYS, Study
from action_gap.training.online import train
from action_gap.workers import with_threads


class Datasets:
    """A name is one of the study's [datasets], which are made under `out`, or else a path from its file's folder."""

    def __init__(self, study: Study, out: Path, envs: NamedEnvironments) -> None:
        self._study, self._out, self._envs = study, out, envs
        self._recipes = {name: f"{name}-{digest(each | envs.version(each))}" for name, each in study.datasets.items()}
        self.hashes: dict[Path, str] = {}

    def path(self, name: str) -> Path:
        if name in self._recipes:
            return self._out / "datasets" / f"{self._recipes[name]}_train.parquet"
        return Path(os.path.abspath(self._study.path.parent / name))  # noqa: PTH100 (a link keeps its sibling)

    def identity(self, name: str) -> Any:
        if name in self._recipes:
            return self._recipes[name]
        return [self._hash(path) for path in (self.path(name), eval_sibling(self.path(name))) if path]

    def generate(self, pool: Executor, threads: int, device: str) -> None:
        used, training = {cell.settings.get(key) for cell in self._study.cells for key in DATASET_KEYS}, []
        for name, settings in self._study.datasets.items():
            # The training file is moved into place last, so it stands for both.
            if name in used and not self.path(name).exists():
                place: dict[str, Any] = {"out": self._out / "datasets", "name": self._recipes[name], "force": True}
                settings = settings | self._envs.found(settings) | place
                if isinstance(settings.get("behaviour"), dict):
                    run = self._out / "runs" / f"behaviour-{self._recipes[name]}"
                    training.append(
                        pool.submit(with_threads, threads, _logged, settings, run, current_backend(), device)
                    )
                else:
                    generate_dataset(**settings)
        for future in training:
            future.result()

    def commands(self) -> list[str]:
        """Those that make each dataset by itself, at the path that `in_commands` gives."""
        commands = []
        for name, settings in self._study.datasets.items():
            options = {key: value for key, value in settings.items() if key != "env"} | {"name": name}
            if isinstance(settings.get("behaviour"), dict):
                options["behaviour"], agent = f"runs/{name}-behaviour", _agent(settings)
                commands += [
                    command_line("train", agent.pop("agent"), agent.pop("env"), **agent, out=options["behaviour"])
                ]
            commands.append(command_line("gen-dataset", settings["env"], **options))
        return commands

    def in_commands(self, name: str) -> str:
        return f"datasets/{name}_train.parquet" if name in self._recipes else name

    def _hash(self, path: Path) -> str:
        if path not in self.hashes:
            dataset, fingerprint = Dataset(path), Fingerprint()
            for part in dataset.parts():
                fingerprint.add(part._columns, part._named_clusters)
            self.hashes[path] = digest([fingerprint.text(), dataset.spec.to_json(), vars(dataset.metadata)])
        return self.hashes[path]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps([__version__, value], sort_keys=True, default=str).encode()).hexdigest()[:12]


def _agent(settings: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `train`."""
    return settings["behaviour"] | {key: settings[key] for key in ("env", "env_kwargs") if key in settings}


def _logged(settings: dict[str, Any], run: Path, backend: str, device: str) -> None:
    choose_backend(backend, device)
    trained: dict[str, Any] = {"behaviour": resumed(train, run, **_agent(settings), device=device)}
    generate_dataset(**settings | trained)
