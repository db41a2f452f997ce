"""From a dataset to the rows that a learner sees. All of it fails before Keras loads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.data.binning import even_levels
from action_gap.data.clusters import without_other_extras
from action_gap.data.dataset import Dataset, downsampled, opened
from action_gap.data.downsampling import Downsampler
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.stages import with_stage
from action_gap.errors import DataError, UsageError, with_flags
from action_gap.files import PathLike
from action_gap.inference.overlap import Overlap, Support
from action_gap.offline import LEARNERS, alternatives, learners_that, refuse_ignored_masks, refuse_unsuitable
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import objection
from action_gap.offline.setting_aside import telling_rows
from action_gap.runs import sources
from action_gap.runs.alignment import aligned, refuse_finer, refuse_other_import, refuse_without_masks
from action_gap.runs.sources import DatasetSource
from action_gap.spec import ContinuousActions, Spec
from action_gap.training.streaming import ShardFeed, Survey, needed_gigabytes, refuse_large_pictures


@dataclass(frozen=True)
class Prepared:
    """`traced` has the rows to learn from as "train", and any "held_out" ones, which steer nothing. With a `feed`,
    "train" is a sample. With `learns_from_all`, a learner that can do without sets none of those rows aside.

    `support` excludes `unsupported_share` of the allowed state-action pairs, and leaves `forced_share` of the states
    with no choice. It masks the rows in `traced`, and `unrestricted` has the training rows from before that,
    from which the `overlap` was estimated.
    """

    source: DatasetSource
    held_out: DatasetSource | None
    traced: dict[str, Memory]
    feed: ShardFeed | None = None
    learns_from_all: bool = False
    support: Support | None = None
    unsupported_share: float = 0.0
    forced_share: float = 0.0
    unrestricted: Memory | None = None
    overlap: Overlap | None = None


def prepare(
    data: Memory | Dataset,
    algo: str,
    config: FitConfig,
    eval_dataset: PathLike | Memory | None,
    holdout: float | None,
    gigabytes: float,
    staged: bool = False,
) -> Prepared:
    """If `staged`, rows that are held in memory get their stage as a feature, where episodes end on a schedule."""
    if eval_dataset is not None and holdout is not None:
        raise UsageError("Give either --eval-dataset or --holdout, not both.")
    if not config.bins:
        refuse_unsuitable(algo, data.spec)
        if config.min_support and not data.spec.discrete:
            raise UsageError("--min-support is for discrete actions, and these are continuous. Leave it out.")
    _refuse_unsuitable_for_pictures(data.spec, config)
    windows = windows_for(algo, config, data.metadata)
    refuse_large_pictures(data, config, gigabytes)
    if isinstance(data, Dataset) and (need := needed_gigabytes(data)) > gigabytes:
        if not LEARNERS[algo].streams:
            streaming = learners_that(lambda other: other.streams and not objection(other, data.spec))
            raise DataError(
                f"--algo {algo} cannot stream, and needs about {need:.2g} GB for these {len(data):,} rows. Raise "
                f"--max-memory if you have that much. {alternatives(streaming)}"
            )
        return _streamed(data, algo, config, windows, eval_dataset, holdout, gigabytes)
    source = DatasetSource.of(data)
    held_out = _named_held_out(source.path, eval_dataset, holdout, config, gigabytes)
    training, held_out = (source.memory, held_out) if held_out else sources.split(source.memory, holdout)
    if config.bins:
        training = training.discretize(config.bins)
    training = _stacked(training, config)
    if staged and not training.spec.picture:
        training = with_stage(training)
    traced = _held_out_in_terms_of(training, held_out, config)
    (training,) = downsampled([training], windows)
    refuse_unsuitable(algo, training)
    refuse_ignored_masks(algo, training)
    return Prepared(source, held_out, {"train": training, **traced}, learns_from_all=holdout == 0)


def _refuse_unsuitable_for_pictures(spec: Spec, config: FitConfig) -> None:
    if config.frames > 1 and config.irresolution == "auto":
        raise UsageError("--frames stacks the pictures of the last decisions, so --irresolution must be a number.")
    if config.min_support and spec.picture:
        raise UsageError(
            "--min-support is for features, and these are pictures. Leave it out, and use --algo bcq or cql."
        )


def _stacked(rows: Memory, config: FitConfig) -> Memory:
    """Before any row is left out, as a stack needs those before it."""
    return rows.conform(rows.spec.stacked(config.frames, int(config.irresolution))) if config.frames > 1 else rows


def _named_held_out(
    path: Path | None, given: PathLike | Memory | None, holdout: float | None, config: FitConfig, gigabytes: float
) -> DatasetSource | None:
    """The set that was named or, unless a share is asked for, the training file's sibling.

    A fit reports on a few thousand of its rows, so of many pictures it keeps only a sample.
    """
    if given is None and holdout is None and path:
        given = sources.eval_sibling(path)
    if given is None:
        return None
    data = opened(given)
    if isinstance(data, Memory) or not data.spec.picture or needed_gigabytes(data) <= gigabytes / 4:
        return DatasetSource.of(given)
    survey = Survey(data, config)
    for part in survey.parts():
        survey.keep(_stacked(part, config))
    return DatasetSource(survey.sample(is_fair=True), data.path, survey.fingerprint, len(data))


def _streamed(
    data: Dataset,
    algo: str,
    config: FitConfig,
    windows: Downsampler,
    eval_dataset: PathLike | Memory | None,
    holdout: float | None,
    gigabytes: float,
) -> Prepared:
    if holdout:
        raise UsageError("A streamed dataset holds out a few episodes by itself. For more, pass --eval-dataset.")
    held_out = _named_held_out(data.path, eval_dataset, holdout, config, gigabytes)
    levels = _levels(data, config.bins) if config.bins else None

    def shaped(part: Memory) -> Memory:
        return _stacked(part.discretize(levels) if levels else part, config)

    survey = Survey(data, config)
    for part in downsampled(map(shaped, survey.parts()), windows):
        survey.keep(part)
    sample = training = survey.sample()
    refuse_unsuitable(algo, sample)
    refuse_ignored_masks(algo, sample)
    if held_out is None and holdout is None:
        rows = sources.usually_held_out(sample, len(sample) * sample.irresolution, telling_rows(sample, config.gamma))
        if rows.any():
            training, held_out = sample.select(~rows), sources.part_of(data, sample.episode_ids[rows])

    def for_learning(part: Memory) -> Memory | None:
        columns = windows(without_other_extras(shaped(part)._columns, part.metadata.cluster))
        return Memory(columns, sample.spec, sample.metadata) if len(columns) else None

    feed = ShardFeed(data, sample, survey.draws, for_learning, config.seed)
    feed.keep_to(training)
    like_training = Memory(training._columns, training.spec, data.metadata)
    traced = {"train": training, **_held_out_in_terms_of(like_training, held_out, config)}
    source = DatasetSource(like_training, data.path, survey.fingerprint, len(data))
    return Prepared(source, held_out, traced, feed, holdout == 0)


def _levels(data: Dataset, bins: int) -> Any:
    if not isinstance(data.spec.actions, ContinuousActions):
        return bins  # the first part refuses it
    ends = [end(part.actions, axis=0) for part in data.parts() for end in (np.min, np.max)]
    return even_levels(data.spec.actions, bins, np.array(ends))


def windows_for(algo: str, config: FitConfig, metadata: Metadata) -> Downsampler:
    """A learner that repeats actions by itself gets the rows as they are."""
    if config.irresolution != "auto":
        refuse_finer(config.irresolution, metadata)
    if config.irresolution == metadata.irresolution:
        metadata.bootstrap_gamma(config.gamma)
    elif LEARNERS[algo].repeats:
        metadata.refuse_other_gamma(config.gamma)
    else:
        return Downsampler(metadata, config.irresolution, config.gamma, config.mixed, {})
    return Downsampler(metadata, metadata.irresolution, None, config.mixed, {})


def _held_out_in_terms_of(training: Memory, held_out: DatasetSource | None, config: FitConfig) -> dict[str, Memory]:
    if held_out is None:
        return {}
    try:
        refuse_finer(training.irresolution, held_out.memory.metadata)
        refuse_other_import(training.spec, training.metadata.reading, training.metadata.time_unit, held_out.memory)
        refuse_without_masks(training.allowed is not None, held_out.memory)
        return {"held_out": aligned(held_out.memory, training.spec, training.metadata.environment, bool(config.bins))}
    except DataError as error:
        raise DataError(f"{held_out.path or 'eval_dataset'} cannot be the held-out set. {with_flags(error)}") from error
