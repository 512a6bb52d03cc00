"""Audits set against what a repeated template does: to P(correct) overall, and to each skill's guess and slip.

A shift is a value after the same template, minus that after a different one. The reference is the BKT-ST that the
other models are compared with. A network is here any model outside the BKT family, a user's own included.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from knowtrace.analysis.bootstrap import RESAMPLES, ends, rank_correlation
from knowtrace.analysis.reliability.audit_result import ESTIMATE, Audit
from knowtrace.analysis.shifts.adjusted_model import SHIFTED
from knowtrace.analysis.shifts.history import comparable_skills
from knowtrace.analysis.shifts.result import Shifts
from knowtrace.analysis.shifts.unadjusted import unadjusted_shift
from knowtrace.datasets.log import Log
from knowtrace.inference.bkt.result import BKTFit
from knowtrace.inference.labelling import labels, stacked_draws, summarise

#: A table's rows, each under its labels.
_Rows = dict[tuple[str, ...], Iterable[float]]


def reference_model(bkt_fits: Mapping[str, BKTFit]) -> str | None:
    """The name of the first BKT-ST."""
    return next((name for name, fit in bkt_fits.items() if "same" in fit.model.conditions), None)


def template_groups(
    audits: Mapping[str, Audit],
    bkt_fits: Mapping[str, BKTFit],
    log: Log,
    training: Log | None,
    adjusted: Shifts | None,
    seed: int,
) -> dict[str, xr.Dataset]:
    """Those of the groups `template_effect`, `shifts` and `correlations` that the logs and the models allow.

    The guess and slip shifts are the `adjusted` ones, or else the reference's. They are of the skills in which both
    logs let templates be compared.
    """
    skills = comparable_skills(log)
    if not skills:
        return {}
    reference = reference_model(bkt_fits)
    groups = {"template_effect": _template_effect(audits, reference, seed)}

    if adjusted is not None:
        shift = adjusted.posterior["shift"]
    elif reference is not None:
        shift = unadjusted_shift(bkt_fits[reference])
    else:
        return groups
    if training is not None:
        skills = sorted(set(skills) & set(comparable_skills(training)), key=log.skills.index)
    skills = [skill for skill in skills if skill in shift.get_index("skill")]
    if skills:
        shift = shift.sel(skill=skills, quantity=list(SHIFTED)).rename(quantity="shift")
        groups["shifts"] = summarise(shift)[ESTIMATE]
        if networks := {name: audit for name, audit in audits.items() if name not in bkt_fits}:
            groups["correlations"] = _correlations(networks, shift, seed)
    return groups


def _template_effect(audits: Mapping[str, Audit], reference: str | None, seed: int) -> xr.Dataset:
    """The shift in P(correct) within skills, by model and part.

    `modelled` comes from flipping the model's same-template flag, and `missed` is left in its errors. `excess` is
    their sum, minus the reference's `modelled`. For its interval, each resample of students is paired with a random
    draw of each posterior.
    """
    rng = np.random.default_rng(seed)
    modelled = {name: stacked_draws(audit.groups["metrics"]["switch_drop"]) for name, audit in audits.items()}
    modelled_resampled = {name: rng.choice(draws, RESAMPLES) for name, draws in modelled.items()}
    rows: _Rows = {}
    for name, audit in audits.items():
        missed = audit.groups["missed"]["mean"].item()
        missed_resampled = audit.groups["missed"]["resampled"].to_numpy()
        rows[name, "modelled"] = [audit.table[column]["switch_drop"] for column in ESTIMATE]
        rows[name, "missed"] = (missed, *ends(missed_resampled))
        if reference is None:
            continue
        excess = missed + modelled[name].mean() - modelled[reference].mean()
        if len(modelled[reference]) > 1:
            lower, upper = ends(missed_resampled + modelled_resampled[name] - modelled_resampled[reference])
        else:
            # A point estimate of BKT-ST would be taken for exact, so it gives no interval.
            lower = upper = np.nan
        rows[name, "excess"] = (excess, lower, upper)
    return _as_grid(rows, ("model", "part"), ESTIMATE)


def _correlations(networks: Mapping[str, Audit], shift: xr.DataArray, seed: int) -> xr.Dataset:
    """Spearman's correlation, over skills, of each rate's shift with each network's unreliability at reached states."""
    columns = [*ESTIMATE, "count"]
    rows: _Rows = {}
    for name, audit in networks.items():
        by_skill = audit.groups["skills"].sel(skill=shift["skill"])
        for rate in SHIFTED:
            shift_draws = stacked_draws(shift.sel(shift=rate))
            for metric in ("update_failure_ratio", "md"):
                correlation = rank_correlation(shift_draws, stacked_draws(by_skill[metric]), seed)
                rows[name, rate, metric] = [correlation[column] for column in columns]
    return _as_grid(rows, ("model", "shift", "metric"), columns)


def _as_grid(rows: _Rows, dims: Sequence[str], columns: Sequence[str]) -> xr.Dataset:
    """A variable for each column. The rows must cover every combination of labels, with the last varying fastest."""
    labels_by_dim = zip(*rows, strict=True)
    axes = {dim: labels(dict.fromkeys(names)) for dim, names in zip(dims, labels_by_dim, strict=True)}
    shape = [len(axis) for axis in axes.values()]
    by_column = np.array([list(row) for row in rows.values()]).T
    variables = {name: (dims, values.reshape(shape)) for name, values in zip(columns, by_column, strict=True)}
    return xr.Dataset(variables, axes)
