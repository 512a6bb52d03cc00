"""From a fit's groups to the `RateTable` that gives any attempt its rates, and to the summary's rows for effects."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from knowtrace.inference.bkt.draws import plain_draws
from knowtrace.inference.flags import MEANINGLESS
from knowtrace.inference.labelling import stacked_draws
from knowtrace.inference.result import Groups
from knowtrace.models.bkt.fitted_rates import UNSEEN, Coefficients, Level, RateTable, rates_of
from knowtrace.models.bkt.model import BKT
from knowtrace.models.bkt.pooled.linear_predictor import EVERY_SKILL
from knowtrace.models.bkt.variation import broader_names
from knowtrace.models.hmm.likelihood import GUESS, RATES, logits_of
from knowtrace.models.runtime.compilation import Bools, Floats, Ints

#: The most (level, draw) cells that are worked on at once.
_CELLS = 1 << 18


class _StandIn(NamedTuple):
    """For levels that the fit never saw: an offset in each draw, and the evidence behind it."""

    offsets: Floats
    evidence: int


def rate_table(model: BKT, groups: Groups, kept: list[int]) -> RateTable:
    """For the `kept` draws, counted through the chains."""
    skills = list(groups["posterior"].get_index("skill"))
    values, borrowed = _with_new_skill(model, groups, kept)
    base = np.moveaxis(model.rates(values), 1, -1)
    limits = _limits(model, groups, [*skills, ""])
    is_linked = model.pooled and model.varied

    slopes = np.zeros((len(base), 0, len(kept)))
    centres = np.zeros(0)
    if model.slopes:
        slopes = np.hstack([stacked_draws(groups[name]["slopes"])[kept] for name in ("posterior", "new_skill")])
        slopes = np.moveaxis(slopes, 0, -1)
        centres = groups["covariates"]["centre"].to_numpy()

    levels: list[Level] = []
    broader: dict[Level, tuple[int, int]] = {}
    offsets = np.zeros((0, len(kept)))
    if model.level_terms:
        levels, offsets = _level_offsets(model, groups, values, kept)
        stand_ins = _broader_levels(model, levels, groups["levels"]["evidence"].to_numpy(), offsets)
        stand_ins |= _new_shared_levels(model, groups, kept)
        for row, (level, (_, evidence)) in enumerate(stand_ins.items(), start=UNSEEN - len(stand_ins)):
            broader[level] = (row, evidence)
        offsets = np.vstack([offsets, *(stand_in.offsets for stand_in in stand_ins.values()), np.zeros(len(kept))])

    coefficients = Coefficients(
        base=np.ascontiguousarray(logits_of(base, limits) if is_linked else base),
        limits=limits,
        slopes=np.ascontiguousarray(slopes),
        slope_rate=np.array([RATES.index(slope.rate) for slope in model.slopes], np.int64),
        offsets=np.ascontiguousarray(offsets),
        weights=np.array([term.weights for term in model.level_terms]).reshape(-1, len(RATES)),
        linked=is_linked,
    )
    level_usual = groups["levels"]["usual"].to_numpy() if model.has_ability and levels else np.zeros(0)
    skill_usual = groups["usual"]["share"].to_numpy() if model.has_ability else np.zeros(0)
    rows = {level: row for row, level in enumerate(levels)}
    return RateTable(model, skills, coefficients, borrowed, rows, broader, centres, level_usual, skill_usual)


def _limits(model: BKT, groups: Groups, skills: list[str]) -> Floats:
    if not model.pooled:
        return model.class_limits(skills)
    ranges = groups["prior_range"]
    return model.class_limits(skills, np.column_stack([ranges["lower"], ranges["upper"]]))


def _level_offsets(model: BKT, groups: Groups, skill_values: Floats, kept: list[int]) -> tuple[list[Level], Floats]:
    """The fit's levels, and what each adds to its skill's own rate, as (levels, draws)."""
    table = groups["levels"]
    offsets = stacked_draws(groups["posterior"]["levels"])[kept].T.astype(float)
    # A blank skill is not found, and so gets the number of `EVERY_SKILL`.
    skill = groups["posterior"].get_index("skill").get_indexer(pd.Index(table["skill"].to_numpy()))
    parameter = table["parameter"].to_numpy()
    if not model.pooled:
        offsets -= skill_values.swapaxes(1, 2)[skill, pd.Index(model.labels).get_indexer(pd.Index(parameter))]
    return list(zip(skill.tolist(), parameter.tolist(), table["label"].to_numpy().tolist(), strict=True)), offsets


def _broader_levels(model: BKT, levels: list[Level], evidence: Ints, offsets: Floats) -> dict[Level, _StandIn]:
    """The means over levels that share only some of their labels."""
    rate_of = {parameter.label: parameter.rate for parameter in model.parameters}
    columns_of = {term.rate: term.columns for term in model.level_terms if len(term.columns) > 1}
    members = defaultdict[Level, list[int]](list)
    for row, (skill, parameter, name) in enumerate(levels if columns_of else ()):
        for broader_name in broader_names(columns_of.get(rate_of[parameter], ()), name):
            members[skill, parameter, broader_name].append(row)
    weights = evidence.clip(1)
    return {
        level: _StandIn(weights[rows] @ offsets[rows] / weights[rows].sum(), int(weights[rows].sum()))
        for level, rows in members.items()
    }


def _new_shared_levels(model: BKT, groups: Groups, kept: list[int]) -> dict[Level, _StandIn]:
    """For each shared term, draws from its population, such as a new student's. A point estimate gives its centre."""
    stand_ins = {}
    for position, term in enumerate(model.level_terms):
        if term.shared:
            column = term.columns[0].label
            sds = stacked_draws(groups["posterior"]["population_sd"].sel(term=f"{term.rate}[{column}]"))
            scores = np.random.default_rng(position).normal(size=len(sds))
            scores -= scores.mean()
            stand_ins[EVERY_SKILL, term.rate, column] = _StandIn((sds * scores)[kept], 0)
    return stand_ins


def _with_new_skill(model: BKT, groups: Groups, kept: list[int]) -> tuple[Floats, Bools]:
    """(skills + 1, draws, parameters), ending with a skill that the fit never saw, and which conditions are fallbacks.

    That skill gets the mean over the fit's skills, draw by draw. So do the guess and slip of a condition that never
    arose in a skill. A pooled fit has draws for both already.
    """
    draws = plain_draws(model, groups["posterior"])[:, kept]
    diagnostics = groups["diagnostics"]
    flags = pd.Series(diagnostics["flag"].to_numpy().ravel())
    is_unseen = np.zeros((len(draws) + 1, len(model.parameters)), dtype=bool)
    is_unseen[-1] = True
    if "evidence" in diagnostics:
        has_condition = [parameter.condition is not None for parameter in model.parameters]
        is_fitted = ~flags.str.contains("fixed").to_numpy().reshape(len(draws), -1)
        is_unseen[:-1] = (diagnostics["evidence"].to_numpy() == 0) & has_condition & is_fitted
    if model.pooled:
        values = np.concatenate([draws, plain_draws(model, groups["new_skill"])[:, kept]])
    else:
        is_informed = ~flags.str.contains(MEANINGLESS).to_numpy().reshape(len(draws), 1, -1)
        weights = np.where(is_informed.any(axis=0), is_informed, True)
        population = (draws * weights).sum(axis=0) / weights.sum(axis=0)
        values = np.where(is_unseen[:, None], population, np.concatenate([draws, draws[:1]]))
    return values, is_unseen[:, model.slots[:, GUESS]]


def effect_rows(model: BKT, groups: Groups) -> list[tuple[pd.DataFrame, Floats]]:
    """The rows of a summary for slopes and levels, each with their (draws, rows) values."""
    parts: list[tuple[pd.DataFrame, Floats]] = []
    if model.slopes:
        table = groups["covariates"].drop_vars("centre").to_dataframe(["skill", "slope"]).reset_index()
        draws = stacked_draws(groups["posterior"]["slopes"])
        parts.append((table.rename(columns={"slope": "parameter"}), draws.reshape(len(draws), -1)))
    if model.level_terms:
        table = groups["levels"].to_dataframe()
        draws = stacked_draws(groups["posterior"]["levels"])
        is_rate = (table["parameter"] != "difficulty") & (table["skill"] != "")
        if model.pooled and len(rows := np.flatnonzero(is_rate)):
            draws = draws.astype(float)
            draws[:, rows] = _level_probabilities(rate_table(model, groups, list(range(len(draws)))), rows)
        parts.append((table.assign(parameter=table["parameter"] + "[" + table["label"] + "]"), draws))
    return parts


def _level_probabilities(table: RateTable, rows: Ints) -> Floats:
    """(draws, rows): pooled levels' own rates, in the first condition, with all else typical."""
    all_levels = list(table.levels)
    levels = [all_levels[row] for row in rows]
    terms = table.model.level_terms
    keys = np.array(
        [
            [skill, 0, *(table.levels.get((skill, term.rate, name), UNSEEN) for term in terms)]
            for skill, _, name in levels
        ]
    )
    rate = np.array([RATES.index(parameter) for _, parameter, _ in levels])
    probabilities = []
    for part in np.array_split(np.arange(len(rows)), 1 + len(rows) * table.draws // _CELLS):
        rates = rates_of(*table.coefficients, keys[part], np.zeros((len(part), len(table.centres))))
        probabilities.append(rates[np.arange(len(part)), rate[part]])
    return np.concatenate(probabilities).T
