from dataclasses import dataclass

from action_gap.offline.configs import FitConfig
from action_gap.options import COUNT, option, whole


@dataclass(frozen=True, kw_only=True)
class TreesConfig(FitConfig):
    rounds: int = option(6, whole(1, 1000), "Times that the trees are grown afresh, each followed by many backups.")
    trees: int = option(100, whole(1, 10_000), "The most trees in each part of the model.")
    leaves: int = option(24, whole(2, 255), "The most leaves on a tree.")
    leaf_rows: int | None = option(None, COUNT, "The fewest rows in a leaf. [default: half the root of the rows]")
