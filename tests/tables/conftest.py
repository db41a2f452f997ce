import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def plant():
    """A maintenance log. Service pays above a wear of 50, and earlier at the North site."""
    rng, rows = np.random.default_rng(0), 1200
    wear, site = rng.uniform(0, 100, rows).round(1), rng.choice(["North", "South", "East end"], rows)
    decision = rng.choice(["run on", "service"], rows)
    columns = {
        "Machine": np.repeat([f"M{number}" for number in range(rows // 6)], 6),
        "Day": np.tile(pd.date_range("2026-01-01", periods=6).strftime("%Y-%m-%d"), rows // 6),
        "Wear (%)": wear,
        "Site": site,
        "Decision": decision,
        "Profit": np.where(decision == "service", 50, 100 - wear - 20 * (site == "North")).round(1),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="session")
def roles():
    names = {"episode": "Machine", "step": "Day", "action": "Decision", "reward": "Profit"}
    return names | {"obs": "Wear (%),Site", "categorical": "Site"}
