"""What the report shows of a fit of the BKT family."""

import re

import pandas as pd

from knowtrace.analysis.report import plots
from knowtrace.analysis.report.blocks import (
    Block,
    Picture,
    Table,
    across,
    counted,
    formatted,
    intervals,
    plain,
    signed,
    whole,
)
from knowtrace.analysis.report.fits import diagnostic_blocks, estimate_blocks, estimates_table
from knowtrace.analysis.report.style import MOST_ROWS
from knowtrace.inference.bkt.result import BKTFit
from knowtrace.inference.flags import MEANINGLESS
from knowtrace.models.bkt.model import BKT, BKTST


@estimate_blocks.register(BKT)
def _estimates(model: BKT, fit: BKTFit, stem: str) -> list[Block]:
    summary = fit.summary(levels=False)
    sizes = fit.diagnostics.drop_dims("parameter").to_dataframe().reindex(columns=["students", "answers"])
    blocks: list[Block] = [_averages(fit, stem), _forest(fit, summary, sizes["answers"], stem)]
    if isinstance(model, BKTST):
        blocks += _same_against_different(summary, stem)
    if model.pooled:
        population = fit.population()
        caption = "The population of skills, on the logit scale."
        blocks.append(Table(f"{stem}-population", caption, population, across(intervals(population, signed))))
    by_skill = summary.set_index(["skill", "parameter"])
    blocks.append(_every_skill(by_skill, sizes, stem))
    if model.varied:
        levels = fit.summary().set_index(["skill", "parameter"]).drop(by_skill.index)
        blocks += _levels(fit, levels, stem)
    return blocks


@diagnostic_blocks.register(BKT)
def _sampling(model: BKT, fit: BKTFit) -> list[Block]:
    checks = fit.diagnostics
    if "by_nuts" in checks:
        return [
            f"The smallest effective sample size is {whole(checks['ess'].min().item())}. Skills that NUTS "
            f"sampled, since importance sampling failed its checks: {checks['by_nuts'].sum().item()}."
        ]
    if "r_hat" not in checks:
        return []
    # A pooled model's skills are sampled together, so each has the count of all.
    divergences = checks["divergences"].max() if model.pooled else checks["divergences"].sum()
    return [
        f"The largest R-hat is {plain(checks['r_hat'].max().item())}, and the smallest bulk effective sample size "
        f"{whole(checks['ess_bulk'].min().item())}. Skills sampled further: {(checks['retries'] > 0).sum().item()}. "
        f"Divergences left: {divergences.item()}."
    ]


def _averages(fit: BKTFit, stem: str) -> Table:
    averages = fit.averages()
    columns = {"mean": ("mean", plain), "sd": ("standard deviation", plain), "skills": ("skills that inform it", whole)}
    shown = formatted(averages, columns).T.rename_axis(index="", columns=None)
    return Table(f"{stem}-averages", "Over skills.", averages, shown)


def _forest(fit: BKTFit, summary: pd.DataFrame, answers: "pd.Series[float]", stem: str) -> Picture:
    largest = answers.fillna(0).nlargest(MOST_ROWS).index
    caption = "Estimates" if fit.is_point else "Posterior means and 95% intervals"
    if len(largest) < len(answers):
        caption += f" for the {len(largest)} skills with the most answers"
    caption += ". Parameters that the data cannot inform are not drawn."
    return Picture(f"{stem}-parameters", caption, plots.forest(summary[summary["skill"].isin(largest)]))


def _same_against_different(summary: pd.DataFrame, stem: str) -> list[Block]:
    """Of the skills whose data inform guess and slip in both conditions."""
    is_uninformed = summary["flag"].str.contains(MEANINGLESS) & summary["parameter"].str.contains("same|different")
    informed = summary[~summary["skill"].isin(summary["skill"][is_uninformed])]
    if informed.empty:
        return []
    caption = "A point per skill, unadjusted. Above the dashed line, the rate is higher after the same template."
    return [Picture(f"{stem}-same-against-different", caption, plots.same_against_different(informed))]


def _every_skill(by_skill: pd.DataFrame, sizes: pd.DataFrame, stem: str) -> Table:
    """A cell has a line for the estimate, one for its interval, and one for each flag."""
    estimates = intervals(by_skill, plain).str.replace(" (", "\n(")
    flags = by_skill["flag"].str.replace("; ", "\n")
    cells = across((estimates + "\n" + flags).str.strip())
    shown = sizes.dropna(axis=1).map(whole).join(cells)
    return Table(f"{stem}-parameters", "Every skill's parameters and flags.", by_skill, shown)


def _levels(fit: BKTFit, levels: pd.DataFrame, stem: str) -> list[Block]:
    """A report is made to be passed on, so it leaves out the levels that name students."""
    personal_columns = ["student", *fit.provenance.get("data", {}).get("personal_columns", ())]
    any_personal = "|".join(map(re.escape, personal_columns))
    # A level reads `guess[item=7, student=Ann]`, with a pair `learn[student pair=...]`, or `slip[student #3]`.
    pattern = rf"(?:\[|, )(?:{any_personal})(?: pair)?(?:=| #)"
    names_student = levels.index.get_level_values("parameter").str.contains(pattern)
    blocks: list[Block] = []
    if names_student.any():
        blocks.append(f"{counted(names_student.sum(), 'level')} of single students are left out. The fit has them.")
    if not names_student.all():
        caption = "Levels and slopes. Slopes, difficulties and levels of no single skill are on the logit scale."
        blocks.append(estimates_table(f"{stem}-levels", caption, levels[~names_student]))
    return blocks
