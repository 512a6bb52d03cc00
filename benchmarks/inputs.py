"""The logs that a benchmark runs on, and how the peers are given them."""

from pathlib import Path

import pandas as pd

import knowtrace as kt


def log_or_simulated(path: str | Path | None = None) -> kt.Log:
    return kt.read_log(path) if path else kt.simulate(kt.typical_parameters(100), students=350, seed=1)


def write_for_peers(log: kt.Log, path: Path) -> pd.DataFrame:
    """In pyBKT's columns. Returns the table as the workers read it."""
    names = {"student": "user_id", "skill": "skill_name", "correct": "correct", "same_template": "repeat"}
    table = log.frame.filter(names).rename(columns=names).assign(order_id=range(len(log.frame)))
    # pyBKT takes no blank label. The groups are arbitrary.
    table["group"] = log.frame["student"].cat.codes % 3
    if log.has_templates:
        table["template"] = log.frame["template"].cat.codes
    table.to_csv(path, index=False)
    return pd.read_csv(path, dtype={"skill_name": str})
