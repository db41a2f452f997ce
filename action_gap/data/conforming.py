"""Reading one dataset in the terms of another's spec."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from action_gap.data import masks
from action_gap.data.columns import Columns
from action_gap.data.metadata import Metadata
from action_gap.data.reading import Reading
from action_gap.data.spelling import label_key, plainest
from action_gap.data.stacking import as_features, as_pictures, stacked
from action_gap.errors import DataError, warn
from action_gap.spec import ContinuousActions, DiscreteActions, Feature, Spec, coded_feature, feature_order, listing

_SHORT_RANGE, _MOST_WIDENING = 1000, 20


def matching_features(wanted: Spec, given: Spec) -> np.ndarray:
    order = feature_order(wanted, given)
    if order is None:
        raise DataError(
            f"The model and the dataset do not match: the model reads {wanted.describe_states()}, "
            f"and the dataset has {given.describe_states().removeprefix('the features ')}."
        )
    return order


def feature_places(wanted: Spec, given: Spec, reading: Reading | None) -> np.ndarray:
    """The same, but -1 for a category that the `given` rows lack. They may also have new ones."""
    differing = set(wanted.feature_names) ^ set(given.feature_names)
    if differing and reading and all(map(reading.is_indicator, differing)):
        return places_by_name(wanted, given)
    return matching_features(wanted, given)


def places_by_name(wanted: Spec, given: Spec) -> np.ndarray:
    place = {name: index for index, name in enumerate(given.feature_names)}
    return np.array([place.get(name, -1) for name in wanted.feature_names])


def picked(states: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Those columns of `states` [N, D], and 0 for a place of -1. A state that is unknown stays NaN."""
    return states[:, places] if (places >= 0).all() else np.where(places >= 0, states[:, places], 0 * states[:, :1])


def recoded(states: np.ndarray, given: Sequence[Feature], wanted: Sequence[Feature], new: int = -1) -> np.ndarray:
    """`states` [N, D] of the `given` features, with the codes that the `wanted` have for their words, or else `new`."""
    namesakes, found = {feature.name: feature for feature in wanted}, states
    for index, feature in enumerate(given):
        if (labels := namesakes.get(feature.name, feature).labels) != feature.labels:
            if not (labels and feature.labels):
                raise DataError(f"{feature.name} holds words in one dataset only. Import one --like the other.")
            code = {label_key(label): number for number, label in enumerate(labels, 1)}
            codes = np.array([0, *(code.get(label_key(label), new) for label in feature.labels), np.nan])
            found = states.copy() if found is states else found
            found[:, index] = codes[np.nan_to_num(states[:, index], nan=-1).astype(np.int64)]
    return found


def has_new_category(states: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The rows [N] with a value in a feature that is not among the `places`."""
    return (np.delete(states, places[places >= 0], axis=1) != 0).any(axis=1)


def conform(columns: Columns, given: Spec, wanted: Spec, metadata: Metadata) -> Columns:
    """Features in the wanted order or pictures in the wanted stacks, and discrete actions renumbered by meaning."""
    if wanted.picture or given.picture:
        matching_features(wanted, given)
    if not wanted.picture:
        columns = _with_features(as_features(columns), given.flattened(), wanted, metadata.reading)
    elif given.picture:
        columns = stacked(columns, given.picture, wanted.picture, metadata.irresolution)
    else:
        single = replace(wanted.picture, frames=1, every=1)
        columns = as_pictures(_with_features(columns, given, wanted.flattened(), None), single)
        columns = stacked(columns, single, wanted.picture, metadata.irresolution)
    return _with_actions(columns, given, wanted)


def _with_features(columns: Columns, given: Spec, wanted: Spec, reading: Reading | None) -> Columns:
    order = feature_places(wanted, given, reading)
    if count := int(has_new_category(columns.observation, order).sum()):
        new = [name for name in given.feature_names if name not in wanted.feature_names]
        warn(f"{count:,} row(s) have a category that the model does not know ({listing(new)}), and are read with none.")
    codes = recoded(columns.observation, given.features, wanted.features)
    for feature, column in zip(given.features, codes.T, strict=True):
        if feature.labels and (count := int((column < 0).sum())):
            warn(f"{count:,} row(s) have a {feature.name} that the model does not know, and are read with none.")
    return replace(
        columns,
        observation=picked(recoded(columns.observation, given.features, wanted.features, 0), order),
        next_observation=picked(recoded(columns.next_observation, given.features, wanted.features, 0), order),
    )


def _with_actions(columns: Columns, given: Spec, wanted: Spec) -> Columns:
    action, extras = columns.action, columns.extras
    if given.actions != wanted.actions:
        mine, theirs = wanted.actions, given.actions
        if not (isinstance(mine, DiscreteActions) and isinstance(theirs, DiscreteActions)) or not set(
            theirs.values
        ) <= set(mine.values):
            raise DataError(
                f"The model and the dataset do not match: the model's actions are {mine.describe()}, "
                f"and the dataset's are {theirs.describe()}."
            )
        action = masks.renumbered(action, theirs, mine)
        columns = replace(
            columns,
            allowed=masks.reordered(columns.allowed, theirs, mine),
            next_allowed=masks.reordered(columns.next_allowed, theirs, mine),
        )
        extras = {
            name: column for name, column in extras.items() if not name.startswith("return_h")
        }  # numbered by action
    return replace(columns, action=action, extras=extras)


def united_spec(specs: Sequence[Spec]) -> Spec:
    features: dict[str, Feature] = {}
    for feature in (feature for spec in specs for feature in spec.features):
        known = features.setdefault(feature.name, feature)
        if known.labels or feature.labels:
            words = {label_key(word): word for word in plainest([*feature.labels, *known.labels]).values()}
            features[feature.name] = coded_feature(feature.name, sorted(words.values()))
        elif known.categories and feature.categories:
            start = min(known.start, feature.start)
            stop = max(known.start + known.categories, feature.start + feature.categories)
            if stop - start > max(_SHORT_RANGE, _MOST_WIDENING * known.categories):
                raise DataError(
                    f"The categories of {feature.name} were a range of small numbers, and now reach from {start} to "
                    f"{stop - 1}. Write them as words, such as c{stop - 1}, or import all the rows as one small table."
                )
            features[feature.name] = Feature(feature.name, stop - start, start)
    parts = specs[0].parts if len(features) == len(specs[0].features) else ()
    return Spec(tuple(features.values()), _united_actions([spec.actions for spec in specs]), parts, specs[0].picture)


def _united_actions(spaces: Sequence[DiscreteActions | ContinuousActions]) -> DiscreteActions | ContinuousActions:
    if all(space == spaces[0] for space in spaces):
        return spaces[0]
    values = {value for space in spaces if isinstance(space, DiscreteActions) for value in space.values}
    ranges = [space for space in spaces if isinstance(space, ContinuousActions)]
    if not ranges and len({isinstance(value, str) for value in values}) == 1:
        return DiscreteActions(tuple(sorted(values)))
    if values or len({space.names for space in ranges}) > 1:
        raise DataError(
            "The kind of action changes along the rows, as from whole numbers to fractions or words. "
            "Correct it, or pass --discrete or --continuous."
        )
    low, high = np.min([s.bounds[0] for s in ranges], axis=0), np.max([s.bounds[1] for s in ranges], axis=0)
    lows, highs = (tuple(float(bound) if np.isfinite(bound) else None for bound in side) for side in (low, high))
    return replace(ranges[0], low=lows, high=highs)
