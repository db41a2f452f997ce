"""A `Memory` in a notebook."""

from action_gap.data.columns import Columns
from action_gap.results import Table
from action_gap.spec import DiscreteActions, Spec

_ROWS, _FEATURES = 5, 6


def first_rows(columns: Columns, spec: Spec) -> Table:
    names, rows = spec.feature_names[:_FEATURES], []
    for row in range(min(len(columns), _ROWS)):
        action = columns.action[row].tolist()
        label = spec.actions.values[action] if isinstance(spec.actions, DiscreteActions) else action[:_FEATURES]
        features = columns.observation[row, :_FEATURES].tolist() if names else []
        rows.append(
            [columns.episode[row].item(), columns.step[row].item(), *features, label, columns.reward[row].item()]
        )
    return Table([["episode", "step", *names, "action", "reward"], *rows])
