"""Logs that can show no gap: saying why, and a policy that claims nothing."""

import numpy as np

from action_gap.data.decisions import decisions_of
from action_gap.data.memory import Memory
from action_gap.ensemble.assembling import FIXED_RULE
from action_gap.ensemble.familiarity import Familiarity
from action_gap.ensemble.plan import too_few_clusters
from action_gap.ensemble.policy import NoMembersPolicy
from action_gap.ensemble.verdicts import UNSUPPORTED, Evidence, VerdictRules
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.offline.interface import Fitted
from action_gap.offline.objective import Objective


def unknowable(rows: Memory, gamma: float) -> Fitted | None:
    """None if members can be fitted to these training rows. Otherwise, its one warning is the reason."""
    overlap = Overlap(Nuisances.of(decisions_of(rows, gamma), 0))
    if len(np.unique(rows.actions)) == 1:
        reason = (
            "The logs take only one action, so they say nothing of what another would have done. Log some decisions "
            "that try others."
        )
    else:
        reason = too_few_clusters(rows) or (FIXED_RULE if overlap.variety.fixed_rule else "")
    if not reason:
        return None
    rules, cuts = VerdictRules(1, best_verdict=UNSUPPORTED), overlap.shown_from
    evidence = Evidence(rules, np.empty(0), overlap.nuisances.behaviour.model, cuts, Familiarity.of(rows))
    policy = NoMembersPolicy(rows.spec, rows.irresolution, [], evidence)
    return Fitted(
        policy, Objective(operator="none", gamma=gamma), {"members": 0, "overlap": overlap.variety._asdict()}, [reason]
    )
