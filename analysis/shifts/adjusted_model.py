"""The model behind the adjusted shift: pooled BKT-ST, with a covariate for each thing that could fake one."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from knowtrace.analysis.shifts.history import BREAK, REACH
from knowtrace.datasets.log import Log
from knowtrace.models.bkt.model import BKTST
from knowtrace.models.bkt.pooled.skill_rates import condition_contrasts
from knowtrace.models.bkt.variation import By, Covariate

SHIFTED = ("guess", "slip")

#: The breaks over which students may forget more, in seconds.
_BREAKS = {"break": BREAK, "break of 6 hours": 6 * 3600, "break of 3 days": 3 * 86_400}
#: The prior sd of what a yes-or-no covariate adds to a logit. The default would be nearly flat for a rare yes.
_SWITCH_SD = 2.0
#: A break acts mainly through forgetting. Where templates change at every break and at no other time, a loose prior on
#: what else it does to guess and slip would leave the shift unknown.
_WARM_UP_SD = 0.15


def adjusted_model(log: Log, history: pd.DataFrame, forgetting: bool, detailed: bool) -> tuple[BKTST, Log]:
    """The model, and the log with its covariates. `history` is that of `history_with_ability`.

    `detailed` adds effects of distance and of runs. All skills share each covariate's slope.
    """
    on_answers = _informative(answer_covariates(history, detailed))
    next_gap = history["gap"].shift(-1)
    breaks = _informative(pd.DataFrame({name: next_gap > seconds for name, seconds in _BREAKS.items()}))

    def slopes(covariates: pd.DataFrame) -> list[Covariate]:
        return [
            Covariate(str(name), shared=True, prior_sd=_prior_sd(name, column)) for name, column in covariates.items()
        ]

    varies = {
        **dict.fromkeys(("initial", "learn"), slopes(on_answers.filter(["ability"]))),
        "forget": slopes(breaks),
        **dict.fromkeys(SHIFTED, (By("template", pooled=True), *slopes(on_answers))),
    }
    model = BKTST(forgetting=forgetting or not breaks.empty, first_apart=True, varies=varies)
    attempt_of_row = np.argsort(log.sequence_order[0])
    columns = {name: column.to_numpy()[attempt_of_row] for name, column in on_answers.join(breaks).items()}
    return model, log.with_columns(**columns)  # type: ignore[arg-type]


def _prior_sd(name: Hashable, covariate: "pd.Series[float]") -> float | None:
    if name == "after a break":
        return _WARM_UP_SD
    return _SWITCH_SD if covariate.isin((0, 1)).all() else None


def answer_covariates(history: pd.DataFrame, detailed: bool) -> pd.DataFrame:
    """What may move guess and slip, besides the condition and the template."""
    condition = history["condition"]
    covariates = {
        "ability": history["ability"],
        "same by ability": condition_contrasts(condition)["same"] * history["ability"],
        "last answer": history["last_answer"],
        "after a break": history["gap"] > BREAK,
        "unknown": condition == "unknown",
        "further step": condition == "further step",
    }
    for count in range(2, REACH + 1) if detailed else ():
        covariates[f"back {count}"] = history["back"] == count
        covariates[f"switch after {count}"] = (condition == "different") & (history["run"] == count)
        covariates[f"stay after {count}"] = (condition == "same") & (history["run"] == count)
    return pd.DataFrame(covariates).astype(float)


def _informative(covariates: pd.DataFrame) -> pd.DataFrame:
    """Those that vary, and are not the same as an earlier one."""
    kept: dict[str, pd.Series[float]] = {}
    for name in covariates.columns:
        column = covariates[name].astype(float)
        if column.min() < column.max() and not any(map(column.equals, kept.values())):
            kept[name] = column
    return pd.DataFrame(kept, covariates.index)
