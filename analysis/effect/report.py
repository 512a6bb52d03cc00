"""What the report says and shows of an experiment."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from knowtrace.analysis.effect.result import Effect
from knowtrace.analysis.report.blocks import (
    Block,
    Picture,
    Section,
    Table,
    across,
    counted,
    formatted,
    interval,
    intervals,
    plain,
    rows_of,
    whole,
)
from knowtrace.analysis.report.findings import is_clear
from knowtrace.analysis.report.style import MOST_ROWS, VERBATIM, against_overall, name_rows, panels, shortened

#: A figure has a panel for at most so many arms.
_MOST_PANELS = 4


def effect_findings(effect: Effect) -> Iterator[str]:
    if not effect.provenance["converged"]:
        yield "The fit behind the comparison of arms did not converge, so do not rely on it."
    for arm in effect.population.index:
        by_rate = rows_of(effect.rates, arm=arm)
        row = by_rate.loc[effect.on]
        arms = f'in the arm "{arm}" than in "{effect.control}"'
        if is_clear(row):
            direction = "higher" if row["mean"] > 0 else "lower"
            sentences = [f"The {effect.on} rate is {direction} {arms}: the difference is {interval(row)}."]
        else:
            sentences = [
                f"The {effect.on} rate is not clearly higher or lower {arms}: the difference is {interval(row)}."
            ]
        for rate, other in by_rate.drop(effect.on).iterrows():
            if is_clear(other):
                sentences.append(f"Its {rate} rate differs by {interval(other)}.")
        yield " ".join(sentences)
    yield "A difference between arms is their effect only if students were assigned to them at random."


def effect_section(effect: Effect) -> Section:
    by_skill = effect.skills
    population = effect.population
    shown = formatted(population, {"control": ("in the control", plain), "p_positive": ("P(above 0)", plain)})
    shown.insert(0, "difference", intervals(population))
    caption = "Each skill's difference, from the highest. The orange line is the overall one."
    if len(population) > _MOST_PANELS:
        caption += f" Only the first {_MOST_PANELS} arms are drawn."
    blocks: list[Block] = [
        f'A difference is an arm\'s rate minus that of "{effect.control}", averaged over the skills that both met. '
        "The model is pooled BKT, and all its rates depend on the arm and on ability. Brackets and bars are 95% "
        "intervals, which take the student as the unit. Small skills borrow from the others.",
        Table("effect-arms", "The arms.", effect.arms, effect.arms.map(whole)),
        Table("effect", f"The difference in {effect.on}.", population, shown),
        Picture("effect-by-skill", caption, _forest(by_skill, population[:_MOST_PANELS], effect.on)),
        Table("effect-by-skill", "Each skill's difference.", by_skill, across(intervals(by_skill.swaplevel()))),
        Table(
            "effect-all-rates",
            "The difference in every rate.",
            effect.rates,
            across(intervals(effect.rates.swaplevel())),
        ),
    ]
    if blank_rows := effect.provenance["blank_rows"]:
        blocks.append(f"Left out for a blank arm: {counted(blank_rows, 'row')}.")
    return Section(f"Does {effect.on} differ by {effect.provenance['by']}?", blocks, place=5)


def _forest(by_skill: pd.DataFrame, population: pd.DataFrame, rate: str) -> Figure:
    """A row per skill and a panel per arm."""
    order = by_skill["mean"].groupby("skill").mean().sort_values(ascending=False).index
    is_named = len(order) <= MOST_ROWS
    figure, all_axes = panels(len(population), 1.4 + 0.22 * len(order) if is_named else 6, sharex=True)
    for axes, (arm, overall) in zip(all_axes, population.iterrows(), strict=True):
        against_overall(axes, rows_of(by_skill, arm=str(arm)).reindex(order), overall, is_named)
        axes.set_title(shortened(f"arm {arm}"), **VERBATIM)
        axes.set_xlabel(f"difference in {rate}")
    name_rows(all_axes, order if is_named else None, len(order))
    return figure
