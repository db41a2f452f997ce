"""The chance that the logs take each discrete action in a state, estimated with boosted trees."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.data.episodes import episode_starts
from action_gap.data.memory import Memory
from action_gap.inference.linear_fits import linear_scores, logistic_weights
from action_gap.spec import Spec

# With fewer rows, the chances are the actions' overall shares.
_FEWEST_ROWS, _FEWEST_WITH_LINEAR = 500, 20
# Larger data is sampled. The work is rows times features times classes.
_MOST_ROWS, _MOST_WORK, _SMALLEST_SAMPLE = 100_000, 20_000_000, 5_000
# Each class costs a tree a round, so the rarest actions share one class, in fixed proportions.
_MOST_CLASSES = 32
_FEWEST_GROUPS = 20
_ROUNDS, _PATIENCE = 50, 3
# Precisions of a standardised slope's prior. The weak one lets a linear rule become sharp. The last allows none.
_PRIORS = 3.0, 0.003, np.inf
_SETTINGS = {
    "objective": "multiclass", "learning_rate": 0.25, "num_leaves": 15, "min_data_in_leaf": 40, "lambda_l2": 1.0,
    "min_gain_to_split": 6.0, "max_delta_step": 3.0, "max_bin": 127, "min_data_per_group": 40, "max_cat_threshold": 128,
}  # fmt: skip


class HeldOut(NamedTuple):
    """Some `rows` [M] of the data, and their `chances` [M, A] from trees that never saw their `groups` [M]."""

    rows: np.ndarray
    chances: np.ndarray
    groups: np.ndarray


class FlatTrees(NamedTuple):
    """Trees as arrays over their nodes, for a runtime without LightGBM. A leaf leads to itself.

    A row goes `left` if its `feature` is at most the `threshold`, or is paired with the node in `left_categories`.
    `roots` is [rounds, classes], and the softmax of the summed leaves' `value` gives each class's chance.
    """

    roots: np.ndarray
    depth: int
    left_categories: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray


class BehaviourModel:
    """Two sets of trees, each fitted to half of the episodes and stopped on the other half.

    Each action has one of `classes` [A], and gets its share `within` [A] of that class's chance. A half's trees may add
    to a softmax regression with `linear` weights, which gives finer chances where they change smoothly.
    """

    def __init__(
        self, spec: Spec, classes: np.ndarray, within: np.ndarray, halves: Sequence[Any] = (), linear: Any = ()
    ) -> None:
        self.classes, self.within, self._halves, self._linear = classes, within, list(halves), list(linear)
        self.starts = np.array([feature.start if feature.categories else 0 for feature in spec.features], np.float32)

    @classmethod
    def fit(cls, memory: Memory, linear: bool = False) -> tuple[Self, HeldOut]:
        spec, generator = memory.spec, np.random.default_rng(0)
        counts = np.bincount(memory.actions, minlength=spec.discrete_actions("A behaviour model").count)
        width = min(int(np.count_nonzero(counts)), _MOST_CLASSES)
        size = int(np.clip(_MOST_WORK // (len(spec.features) * width), _SMALLEST_SAMPLE, _MOST_ROWS))
        size = min(size, _MOST_WORK // len(counts), len(memory))
        rows = np.sort(generator.choice(len(memory), size, replace=False))
        groups = np.unique(row_groups(memory)[rows], return_inverse=True)[1]
        if len(memory) < (_FEWEST_WITH_LINEAR if linear else _FEWEST_ROWS) or width < 2:
            model = cls(spec, np.zeros(len(counts), np.int64), counts / counts.sum())
            return model, HeldOut(rows, model.chances(memory.observations[rows])[0], groups)
        classes = np.argsort(np.argsort(-counts, kind="stable")).clip(max=width - 1)
        model = cls(spec, classes, counts / np.bincount(classes, counts)[classes])
        features, labels = memory.observations[rows] - model.starts, classes[memory.actions[rows]]
        is_first = generator.permutation(groups.max() + 1)[groups] % 2 == 0
        chances = np.empty((len(rows), len(counts)))
        for half, learned in enumerate((is_first, ~is_first)):
            if linear:
                weights, trees = _with_linear_start(spec, features, labels, _barred(memory, rows, classes), learned)
                model._linear.append(weights)
            model._halves.append(trees if linear else _boosted(spec, features, labels, width, learned))
            chances[~learned] = model._predicted(half, features[~learned])
        return model, HeldOut(rows, chances, groups)

    def chances(self, features: np.ndarray) -> np.ndarray:
        """Each half's estimate [halves, B, A] at features [B, D]."""
        if not self._halves or not len(features):
            return np.broadcast_to(self.within, (1, len(features), len(self.within)))
        shifted = np.asarray(features, np.float32) - self.starts
        return np.stack([self._predicted(half, shifted) for half in range(len(self._halves))])

    def _predicted(self, half: int, features: np.ndarray) -> np.ndarray:
        found = self._halves[half].predict(features, raw_score=bool(self._linear), num_threads=1)
        if self._linear:
            from scipy.special import softmax

            found = softmax(found + linear_scores(self._linear[half], features), axis=1)
        return found[:, self.classes] * self.within

    def flat_trees(self) -> list[FlatTrees]:
        """Each half's trees. They read features less `starts`."""
        return [_flattened(half.dump_model()) for half in self._halves]

    def arrays(self) -> dict[str, np.ndarray]:
        texts = np.array([half.model_to_string().encode() for half in self._halves], bytes)
        linear = {"linear": np.stack(self._linear)} if self._linear else {}
        return {"classes": self.classes, "within": self.within, "trees": texts, **linear}

    @classmethod
    def from_arrays(cls, spec: Spec, arrays: Mapping[str, np.ndarray]) -> Self:
        from action_gap.inference.boosting import lightgbm

        halves = [lightgbm.Booster(model_str=text.decode()) for text in arrays["trees"]]
        return cls(spec, arrays["classes"], arrays["within"], halves, arrays.get("linear", ()))


def row_groups(memory: Memory) -> np.ndarray:
    """Episodes [N], with very long ones cut up so that there are always some to hold out."""
    longest = max(len(memory) // _FEWEST_GROUPS, 1)
    return np.cumsum(episode_starts(memory._columns) | (np.arange(len(memory)) % longest == 0))


def _boosted(
    spec: Spec,
    features: np.ndarray,
    labels: np.ndarray,
    width: int,
    learned: np.ndarray,
    start: np.ndarray | None = None,
) -> Any:
    from action_gap.inference.boosting import boost  # slow to import, and small data does without it

    settings = {**_SETTINGS, "num_class": width}
    if start is not None:  # these chances say what is supported, so those that are truly 0 must come close to it
        leaf_rows = int(np.clip(len(features) // 100, 5, 40))
        settings |= {"min_data_in_leaf": leaf_rows, "min_data_per_group": leaf_rows, "lambda_l2": 0.1}
        settings["min_gain_to_split"] = 3.0
    categorical = [index for index, feature in enumerate(spec.features) if feature.categories]
    return boost(settings, features, labels, ~learned, categorical, rounds=_ROUNDS, patience=_PATIENCE, start=start)


def _with_linear_start(
    spec: Spec, features: np.ndarray, labels: np.ndarray, barred: np.ndarray, learned: np.ndarray
) -> tuple[np.ndarray, Any]:
    """The weights and trees that do best on the other rows. For a rule with a sharp edge, the weights are often 0.

    `barred` [N, C] is added to the scores, so that an action is not thought unpopular for being often forbidden.
    """
    from scipy.special import log_softmax

    def loss(weights: np.ndarray, trees: Any = None) -> float:
        scores = barred[~learned] + linear_scores(weights, features[~learned])
        scores += 0 if trees is None else trees.predict(features[~learned], raw_score=True, num_threads=1)
        return -float(log_softmax(scores, axis=1)[np.arange(len(scores)), labels[~learned]].mean())

    *sloped, flat = (
        logistic_weights(spec, features[learned], labels[learned], barred[learned], each) for each in _PRIORS
    )
    found = [
        (weights, _boosted(spec, features, labels, barred.shape[1], learned, barred + linear_scores(weights, features)))
        for weights in (min(sloped, key=loss), flat)
    ]
    return min(found, key=lambda each: loss(*each))


def _barred(memory: Memory, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A very low score [N, C] for each class of which a row allows no action."""
    if memory.allowed is None:
        return np.zeros((len(rows), classes.max() + 1))
    return np.where(memory.allowed[rows] @ np.eye(classes.max() + 1, dtype=bool)[classes], 0.0, -30.0)


def _flattened(dumped: Mapping[str, Any]) -> FlatTrees:
    nodes = [(tree["tree_structure"], 0) for tree in dumped["tree_info"]]
    roots = np.arange(len(nodes), dtype=np.int64).reshape(-1, dumped["num_class"])
    rows, categories = [], []
    for number, (node, depth) in enumerate(nodes):  # children join the end of the list
        if "leaf_value" in node:
            rows.append((0, -np.inf, number, number, float(node["leaf_value"])))
            continue
        is_categorical = node["decision_type"] == "=="
        if is_categorical:
            categories += [(number, int(code)) for code in str(node["threshold"]).split("||")]
        threshold = -np.inf if is_categorical else node["threshold"]
        rows.append((node["split_feature"], threshold, len(nodes), len(nodes) + 1, 0.0))
        nodes.extend([(node["left_child"], depth + 1), (node["right_child"], depth + 1)])
    pairs = np.array(categories, np.int64).reshape(-1, 2)
    return FlatTrees(roots, nodes[-1][1], pairs, *map(np.array, zip(*rows, strict=True)))
