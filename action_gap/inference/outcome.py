"""What the state, and the action, say of an outcome: a ridge regression with searched terms, plus boosted trees."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from action_gap.inference.decisions import Decisions, FeatureKinds
from action_gap.inference.folds import some_rows, stopping_rows
from action_gap.inference.linear_fits import linear_scores, ridge_weights
from action_gap.inference.term_search import TermSearch
from action_gap.inference.terms import ONE, Factor, Term, alone, plain_factors, ramps, spreads, values_of
from action_gap.inference.value_model import ValueModel, table_of

_FEWEST_FOR_TREES, _ROUNDS, _PATIENCE = 200, 100, 5
_SETTINGS = {"objective": "l2", "learning_rate": 0.2, "num_leaves": 15, "min_data_in_leaf": 40, "max_bin": 63}
# Larger data is sampled. The work is rows times features.
_MOST_ROWS, _MOST_WORK, _SMALLEST_SAMPLE = 100_000, 5_000_000, 5_000
_MOST_PLAIN, _MOST_SEARCHED, _MOST_LINES, _MOST_SURFACES, _MOST_RAMPS = 400, 40, 6, 2, 10


def expected(rows: Decisions, folds: np.ndarray, targets: np.ndarray, more: np.ndarray, seed: int) -> np.ndarray:
    """The regression [N] of `targets` on the features and `more` inputs [N, K], each from the other `folds` [N]."""
    found = np.empty(len(targets))
    for fold in np.unique(folds):
        own = folds == fold
        model = regression(rows, np.flatnonzero(~own), targets, more, seed, by_action=False)
        found[own] = model.values(rows.features[own], more[own])[:, 0]
    return found


def regression(
    rows: Decisions,
    learned: np.ndarray,
    targets: np.ndarray,
    more: np.ndarray,
    seed: int,
    by_action: bool,
    given: Sequence[Term] = (),
) -> ValueModel:
    """Of `targets` [N] on the features and `more` inputs [N, K], from the rows with the `learned` indices alone.

    Unless it is `by_action`, it has one value for all actions. The `given` terms are kept whatever they explain.
    """
    actions = rows.action_count if by_action else 1
    size = int(np.clip(_MOST_WORK // rows.features.shape[1], _SMALLEST_SAMPLE, _MOST_ROWS))
    learned = learned[some_rows(len(learned), size, seed)]
    wanted, clusters = targets[learned].astype(np.float64), rows.clusters[learned]
    usual = more[learned].sum(axis=0) / max(len(learned), 1)
    if not len(wanted) or not np.ptp(wanted):
        return ValueModel(rows.kinds, usual, [], np.full((1, actions), wanted[0] if len(wanted) else 0.0), [])
    # The action is the last column, a category like any other.
    table = table_of(rows.kinds, rows.features[learned], more[learned], rows.actions[learned, None] * by_action)
    terms, weights, linear = _linear_part(rows.kinds, np.asfortranarray(table), wanted, clusters, seed, given)
    trees = _trees(rows.kinds, table[:, :-1], wanted - linear, clusters, seed)
    return ValueModel(rows.kinds, usual, *_by_action(terms, weights, table.shape[1] - 1, actions), trees)


def _linear_part(
    kinds: FeatureKinds, table: np.ndarray, targets: np.ndarray, clusters: np.ndarray, seed: int, given: Sequence[Term]
) -> tuple[list[Term], np.ndarray, np.ndarray]:
    """Terms, their weights, and the predictions [N]. The actions, and what the search finds, are not shrunk."""
    features, last = len(kinds.is_category), table.shape[1] - 1
    factors = plain_factors(table, np.append(kinds.is_category, np.arange(features, last + 1) == last))
    arms, plain = ([each for each in factors if (each.column == last) == is_arm] for is_arm in (True, False))
    centred = targets - targets.mean()
    plain = sorted(plain, key=lambda each: -abs(centred @ (at := each.at(table))) / np.linalg.norm(at))[:_MOST_PLAIN]

    def is_of_features(term: Term) -> bool:
        """Actions may differ by the features alone."""
        lower, higher = sorted(each.column for each in term)
        return higher < last or lower < features

    searched = TermSearch(table, arms + plain, clusters, seed).terms(targets, arms, _MOST_SEARCHED, is_of_features)
    searched += [each for each in given if each not in searched]
    terms = alone(arms) + searched + alone(plain) + _surfaces(searched, plain, table)
    inputs = values_of(terms, table)
    # A rare category is not scaled up, so it is shrunk the more.
    scales = np.where([first.is_flag and second == ONE for first, second in terms], 0.5, spreads(inputs))
    inputs /= scales
    weights = ridge_weights(inputs, targets, len(arms) + len(searched))
    return terms, weights / np.append(scales, 1), linear_scores(weights, inputs)


def _surfaces(searched: list[Term], plain: list[Factor], table: np.ndarray) -> list[Term]:
    """Smooth terms for the first few features that proved to bend, as the search takes only what is clear."""
    slopes = {each.column: each for each in plain if not each.is_flag}
    bends = [term for term in searched if term != (slopes.get(term[0].column), ONE)]
    bent = [tuple(sorted({each.column for each in term if each != ONE} & slopes.keys())) for term in bends]
    count = min(round(len(table) ** (1 / 3)), _MOST_RAMPS)
    lines = {column: ramps(column, table, count) for columns in bent for column in columns}
    pairs = list(dict.fromkeys(each for each in bent if len(each) == 2))[:_MOST_SURFACES]
    singly = alone(each for line in list(lines.values())[:_MOST_LINES] for each in line)
    return singly + [term for one, other in pairs for term in product(lines[one], lines[other])]


def _by_action(terms: list[Term], weights: np.ndarray, column: int, actions: int) -> tuple[list[Term], np.ndarray]:
    """The same sum, with the factors of the action's `column` moved into weights [T + 1, A]."""
    each_action, found = np.broadcast_to(np.arange(actions)[:, None], (actions, column + 1)), []
    spread = np.repeat(weights[:, None], actions, axis=1)

    def of_state(factor: Factor, index: int) -> Factor:
        if factor.column != column:
            return factor
        spread[index] *= factor.at(each_action)
        return ONE

    for index, (first, second) in enumerate(terms):
        found.append((of_state(first, index), of_state(second, index)))
    return found, spread


def _trees(
    kinds: FeatureKinds, table: np.ndarray, targets: np.ndarray, clusters: np.ndarray, seed: int
) -> list[tuple[float, Any]]:
    """With their scale, or none if they do not help on the rows that they stop on."""
    if len(table) < _FEWEST_FOR_TREES or not (unit := float(targets.std())):
        return []
    from action_gap.inference.boosting import boost

    stops = stopping_rows(clusters, seed)
    trees = boost(_SETTINGS, table, targets / unit, stops, kinds.categories, rounds=_ROUNDS, patience=_PATIENCE)
    return [(unit, trees)] if trees.best_score["valid_0"]["l2"] < np.square(targets[stops] / unit).mean() else []
