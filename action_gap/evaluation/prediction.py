"""`predict`: for every row of a dataset or a table, each action's value or the best continuous action."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap import common_options as common
from action_gap.backends import choose_backend
from action_gap.data.conforming import feature_places, has_new_category, picked, recoded
from action_gap.data.dataset import opened, parts_of
from action_gap.data.formats.tables.files import PARQUET, TEXT, WORKBOOK, table_files
from action_gap.data.formats.tables.new_rows import warn_of_unknown
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.stages import staged_like
from action_gap.ensemble.policy import MembersPolicy
from action_gap.errors import DataError, UsageError, warn
from action_gap.evaluation.columns import Predictor, labels_of
from action_gap.evaluation.near_best import TOLERANCE
from action_gap.evaluation.subject import Subject, allowed_for
from action_gap.evaluation.table_prediction import TablePredictor
from action_gap.files import Output, PathLike
from action_gap.files.kinds import stored_attributes
from action_gap.keywords import with_options
from action_gap.options import LEVEL, USUAL_LEVEL, option
from action_gap.policy import Policy
from action_gap.runs.alignment import refuse_other_environment, refuse_without_masks
from action_gap.runs.results import table_output, write_table
from action_gap.spec import outside_categories
from action_gap.wording import flag_name

if TYPE_CHECKING:
    import pandas as pd

_LEVEL = option(None, LEVEL, f"With members, the confidence of intervals and verdicts. [default: {USUAL_LEVEL}]")
_with_reading_options = with_options(
    {"import": ImportOptions},
    only=("sheet", "encoding", "decimal", "separator", "names", "date_format", "totals", "case"),
)


@_with_reading_options
def predict(
    run: PathLike | Policy,
    dataset: "PathLike | Memory | pd.DataFrame",
    *,
    tolerance: float | None = TOLERANCE,
    level: float | None = _LEVEL,
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    **reading: Any,
) -> "pd.DataFrame":
    """A policy's values at every row of a dataset or a table, in reward units.

    A text file's encoding and decimal mark are by default those of the import of the run's dataset.

    Args:
        run: A run folder or a `Policy`.
        dataset: A dataset's path or a `Memory`. Or any table that has the features under the names that they were
            imported from: a DataFrame, or a path as `import_dataset` takes. If the run has masks, so must this.

    Returns:
        For a dataset, a table that starts with `episode` and `step`. For discrete actions it has `q_0`, `q_1`, ...,
        `best_action` and `gap`, and an action that is forbidden or has no value is null. Members add `gap_low`,
        `gap_high`, `support` and `verdict`, as in `GapIntervals`; `advice`, which is the cautious policy's label, or
        null to keep the usual action; and the number of the `finding` behind that. For continuous actions it has
        `q_logged`, `q_best` and `shortfall`, and then `best_action_NAME`, `low_action_NAME` and `high_action_NAME` for
        each dimension. Between low and high, with the other dimensions at their best, the loss is within the tolerance.

        For another table, its own rows and columns come first, in their order. There is also `best_label`, and a
        `verdict` that is "unsupported" for a row which is unlike any in training. No logged action is compared.
    """
    import pandas as pd

    choose_backend(backend, device)
    _refuse_unless_text(dataset, reading)
    predictor = _predictor(run, tolerance, level, device)
    if _is_dataset(dataset):
        return pd.concat(_of_dataset(predictor, dataset), ignore_index=True)
    tables = _for_tables(predictor, reading)
    return tables.of_files(Path(dataset)) if isinstance(dataset, str | os.PathLike) else tables.of_frame(dataset)


@_with_reading_options
def write_predictions(
    run: PathLike | Policy,
    dataset: "PathLike | Memory | pd.DataFrame",
    out: PathLike,
    *,
    tolerance: float | None = TOLERANCE,
    level: float | None = _LEVEL,
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    force: bool = common.FORCE,
    **reading: Any,
) -> dict[str, Any]:
    """Write the table of `predict`, a part at a time, so that the rows need not fit in memory.

    Into a table's own format, it is a copy of that file with the new columns. Into another, a workbook's columns keep
    their types, and a text file's become numbers only if every cell plainly is one. A sheet is held in memory, up to 50
    million cells. A new `12%` is read as 12 or as 0.12, whichever the training range shows, and is refused if that
    cannot tell.

    Args:
        run: A run folder or a `Policy`.
        dataset: As for `predict`.
        out: A .parquet or .csv file or, for a table that is not a dataset, an .xlsx one. If it ends as the table's own
            file does, it is a copy of that with the new columns added.

    Returns:
        What `predict --json` prints.
    """
    choose_backend(backend, device)
    _refuse_unless_text(dataset, reading)
    if _is_dataset(dataset):
        output = table_output(out, force, [run, dataset])
        return {
            "path": str(out),
            **write_table(_of_dataset(_predictor(run, tolerance, level, device), dataset), output),
        }
    if Path(out).suffix.lower() not in (*PARQUET, *TEXT, *WORKBOOK):
        raise UsageError(f"A table is written as .parquet, .csv or .xlsx, and {out} ends in none of those.")
    files = table_files(Path(dataset)) if isinstance(dataset, str | os.PathLike) else []
    output = Output(out, force=force, inputs=[run, *files])
    tables = _for_tables(_predictor(run, tolerance, level, device), reading)
    source = Path(dataset) if isinstance(dataset, str | os.PathLike) else dataset
    with output.draft() as draft:
        return {"path": str(out), **tables.write(source, draft)}


def _is_dataset(source: Any) -> bool:
    """Parquet files are, unless they are whole and lack our metadata. A damaged one is reported as a dataset."""
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, Memory) and not hasattr(source, "columns"):
            raise UsageError(f"predict takes a path, a Memory or a DataFrame, not a {type(source).__name__}.")
        return isinstance(source, Memory)
    if not (found := table_files(path := Path(source))):
        return path.is_dir() or path.suffix.lower() in PARQUET
    attributes = stored_attributes(found[0])
    return path.exists() and (
        "actiongap" in attributes if attributes is not None else found[0].suffix.lower() in PARQUET
    )


def _refuse_unless_text(dataset: Any, reading: dict[str, Any]) -> None:
    if reading and (_is_dataset(dataset) or not isinstance(dataset, str | os.PathLike)):
        raise UsageError(f"{flag_name(next(iter(reading)))} is for text files and workbooks. Leave it out.")


def _predictor(run: PathLike | Policy, tolerance: float | None, level: float | None, device: str) -> Predictor:
    subject = Subject.of(run, device)
    if subject.spec.discrete and subject.objective is None:
        raise DataError(f"{subject} does not learn action values, so it has no gaps. Fit a value learner.")
    if tolerance is not None and subject.spec.discrete:
        raise UsageError(f"--tolerance is for continuous actions, and those of {subject} are discrete.")
    if level is not None and not isinstance(subject.policy, MembersPolicy):
        raise UsageError(f"--level needs members, and {subject} has none. Fit it with --members 8.")
    return Predictor(subject, level or USUAL_LEVEL, tolerance)


def _for_tables(predictor: Predictor, reading: dict[str, Any]) -> TablePredictor:
    if predictor.subject.spec.picture:
        raise DataError(f"{predictor.subject} reads pictures, which a table does not hold. Name a dataset of them.")
    return TablePredictor(_ready(predictor), reading)


def _ready(predictor: Predictor) -> Predictor:
    predictor.subject.repeat_warnings()
    if caveat := predictor.subject.caveat:
        warn(caveat)
    return predictor


def _of_dataset(predictor: Predictor, dataset: Any) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    subject, data = predictor.subject, opened(dataset)
    refuse_other_environment(data.metadata, subject.record.environment)
    subject.refuse_other_import(data)
    count, first, to_blame = 0, "", [name for name in data.spec.feature_names if name not in subject.spec.feature_names]
    _ready(predictor)
    for part in parts_of(data):
        if subject.spec.picture or (part.spec.picture and subject.spec.discrete):
            refuse_without_masks(subject.record.needs_masks, part)
            states = part.conform(replace(subject.spec, actions=part.spec.actions)).observations
            columns = predictor.values(states, allowed_for(part, subject.spec), np.zeros(len(part), bool))
        elif subject.spec.discrete:
            refuse_without_masks(subject.record.needs_masks, part)
            part, is_past = staged_like(part, subject.spec)
            to_blame += subject.spec.feature_names[-1:] * bool(is_past.any())
            places = feature_places(subject.spec, part.spec, data.metadata.reading)
            states = recoded(part.observations, part.spec.features, subject.spec.features)
            features, is_new = picked(states, places), has_new_category(states, places) | is_past
            for feature, column in zip(subject.spec.features, features.T, strict=True):
                if feature.categories and subject.record.reading:
                    is_new |= (is_outside := outside_categories(column, feature))
                    column[is_outside] = feature.start
            if is_new.any():
                first = first or f"episode {part.episode_ids[is_new.argmax()]}"
                count += int(is_new.sum())
            columns = predictor.values(features, allowed_for(part, subject.spec), is_new)
        else:
            columns = predictor.shortfalls(*subject.reads(part).state_actions)
        table = pd.DataFrame({"episode": part.episode_ids, "step": part.steps, **columns})
        if subject.spec.discrete:
            labels = pd.Series(labels_of(subject.spec.discrete_actions(""))).convert_dtypes()
            if "advice" in table:
                table["advice"], table["finding"] = labels.reindex(table.advice).array, table.finding.astype("Int64")
            if subject.record.reading and list(labels) != list(labels.index):  # an index could be misread as a label
                table["best_label"] = labels.reindex(table.best_action).array
        table.attrs = predictor.facts
        yield table
    warn_of_unknown(count, to_blame or ["a categorical feature"], first, "They have no values.")
