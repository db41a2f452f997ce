"""Tables whose columns are known, so that they need no mapping: RLlib's, and this package's own."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import TableSource, is_text
from action_gap.errors import DataError
from action_gap.spec import listing

Layout = Mapping[str, Sequence[str]]

# Beside the indices in an exported CSV file, what each discrete action means.
ACTION_LABEL = "action_label"
# There too, for rows that have a clock.
TIME_UNIT = "duration_unit"
_RLLIB = {"episode": "eps_id", "obs": "obs", "action": "actions", "reward": "rewards", "next_obs": "new_obs"}
_RLLIB_OPTIONAL = {"terminated": "terminateds", "truncated": "truncateds", "done": "dones", "step": "t"}
_RLLIB_RECIPE = (
    "Record again with output_write_episodes=False, output_compress_columns=[] and an output_max_rows_per_file, or "
    "with an older RLlib, only output_compress_columns=[]."
)


def own_layout(source: TableSource) -> Layout:
    """The columns of a dataset that has lost its metadata, as a CSV file has."""
    names = list(source.columns)
    observations = [name for name in names if name.startswith("obs_") and f"next_{name}" in source.columns]
    if not observations or not {"episode", "step", "reward", "terminated", "truncated"} <= set(names):
        return {}
    if "action" in names:
        actions = [ACTION_LABEL if ACTION_LABEL in names else "action"]
    else:
        # Extras come after the reward, and their names may start in the same way.
        actions = [n for n in names[: names.index("reward")] if n.startswith("action_") and n != "action_prob"]
    layout = {"obs": observations, "action": actions, "next_obs": [f"next_{n}" for n in observations]}
    flags = [name for name in names if name.startswith("allowed_") and f"next_{name}" in source.columns]
    if len(flags) > 1 and "action" in names:
        layout |= {"allowed": flags, "next_allowed": [f"next_{name}" for name in flags]}
    return layout if actions else {}


def rllib_layout(source: TableSource) -> Layout:
    if list(source.columns) == ["item"] and pa.types.is_binary(source.columns["item"].type):
        raise DataError(f"RLlib wrote whole episodes as packed objects. {_RLLIB_RECIPE}")
    layout = {
        role: [name for name in source.columns if name.partition(".")[0] == stem]
        for role, stem in (_RLLIB | _RLLIB_OPTIONAL).items()
    }
    if not all(layout[role] for role in _RLLIB):
        return {}
    for name in (*layout["obs"], *layout["action"]):
        column = source.columns[name]
        if pa.types.is_binary(column.type) or (is_text(column) and not Cells(source, name).seems_numeric()):
            raise _packed(name)
    if layout["terminated"]:
        layout["done"] = []
    return {role: names for role, names in layout.items() if names}


def is_rllib_batches(table: pa.Table) -> bool:
    return "type" in table.column_names and table["type"][0].as_py() in ("SampleBatch", "MultiAgentBatch")


def unbatched(batches: pa.Table) -> pa.Table:
    """A row for each entry of the lists that run in parallel with the rewards."""
    if has_agents := "policy_batches" in batches.column_names:
        batches = _of_the_policy(batches["policy_batches"])
    if "rewards" not in batches.column_names or not pa.types.is_list(batches["rewards"].type):
        raise DataError("These RLlib batches have no list of rewards.")
    if packed := [name for name in _RLLIB.values() if name in batches.column_names and is_text(batches[name])]:
        raise _packed(packed[0])
    lengths = pc.list_value_length(batches["rewards"])
    lists = {name: batches[name] for name in batches.column_names if pa.types.is_list(batches[name].type)}
    if uneven := [name for name, column in lists.items() if not pc.list_value_length(column).equals(lengths)]:
        if required := set(uneven) & {*_RLLIB.values(), *_RLLIB_OPTIONAL.values()}:
            raise DataError(f"In some RLlib batch, {min(required)} and rewards differ in length.")
        lists = {name: column for name, column in lists.items() if name not in uneven}
    rows = {name: pc.list_flatten(column) for name, column in lists.items()}
    if has_agents and {"eps_id", "agent_index"} <= set(rows):
        # Agents that share a policy share their episode's id too, but each has a trajectory of its own.
        ids, agents = (rows[name].cast(pa.string()) for name in ("eps_id", "agent_index"))
        rows["eps_id"] = pc.if_else(pc.equal(agents, "0"), ids, pc.binary_join_element_wise(ids, agents, "/"))
    return pa.table(rows)


def _of_the_policy(policies: pa.ChunkedArray) -> pa.Table:
    """RLlib wraps even a single agent's batch in a mapping from its policy's name."""
    names = [field.name for field in policies.type] if pa.types.is_struct(policies.type) else []
    if len(names) != 1 or not pa.types.is_struct(policies.type[0].type):
        raise DataError(f"These RLlib batches are of {len(names)} policies ({listing(names)}). Record only one's.")
    return pa.Table.from_struct_array(policies.flatten()[0].drop_null())


def _packed(name: str) -> DataError:
    return DataError(f"RLlib stored {name} as compressed pickles, which could run code. {_RLLIB_RECIPE}")
