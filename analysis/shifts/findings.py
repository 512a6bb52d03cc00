"""What the shifts say, in sentences for the report's opening. "Clear" means that a 95% interval excludes zero."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from knowtrace.analysis.comparison.leave_one_out import MAX_PARETO_K
from knowtrace.analysis.comparison.result import Comparison
from knowtrace.analysis.report.blocks import counted, interval, plain, rows_of, signed
from knowtrace.analysis.report.findings import is_clear
from knowtrace.analysis.result import Result
from knowtrace.analysis.shifts.adjusted_model import SHIFTED
from knowtrace.analysis.shifts.history import MOST_TEMPLATES
from knowtrace.analysis.shifts.result import Shifts
from knowtrace.inference.result import Fit

_NOUNS = {"guess": "guessing", "slip": "slipping", "correct": "the chance of a right answer"}


def shift_findings(shifts: Shifts) -> Iterator[str]:
    for fit in shifts.convergence.query("sound == 0").index:
        yield f"The {fit} fit failed its convergence checks, so do not rely on what follows from it."
    yield _headline(shifts)
    yield from _by_skill(shifts)
    estimates = shifts.estimates
    unadjusted = next(name for name in estimates.index.unique("estimate") if name.startswith("unadjusted"))
    yield f"The paper's analysis, which makes neither adjustment, gives {_guess_and_slip(estimates.loc[unadjusted])}."
    if "placebo, adjusted" in estimates.index:
        yield _placebo(estimates.loc["placebo, adjusted"], shifts.is_point)
    yield from _other_priors(shifts)
    yield from _replicates(shifts)
    yield from _history(shifts)


def why_no_shifts(results: Sequence[Fit | Result], data: Mapping[str, Any] | None) -> str | None:
    """The reader of a report on fits or on their comparison expects shifts. That of an audit alone does not."""
    if not any(isinstance(result, Fit | Comparison) for result in results):
        return None
    if data and "templates" not in data["counts"]:
        return (
            "This log has no templates, so it cannot show what repeating one does. Name their column with --template."
        )
    return (
        "The effect of a repeated template was not estimated. That takes a skill with several templates, none with "
        f"over {MOST_TEMPLATES}, and knowtrace shifts, or knowtrace fit with bkt-st."
    )


def _headline(shifts: Shifts) -> str:
    adjusted = shifts.adjusted.to_dict("index")
    sentences = [_effect(quantity, adjusted[quantity], shifts.is_point) for quantity in _NOUNS]
    skills = counted(shifts.posterior.sizes["skill"], "skill")
    sentences.append(f"These are means over {skills}, with first attempts apart and template difficulty controlled.")
    if shifts.is_point:
        sentences.append("They are point estimates, which cannot tell an effect from noise: fit by NUTS for that.")
    return " ".join(sentences)


def _effect(quantity: str, row: Mapping[Any, Any], is_point: bool) -> str:
    subject = "A repeated template" if quantity == "guess" else "It"
    noun = _NOUNS[quantity]
    if is_point:
        return f"{subject} changes {noun} by an estimated {signed(row['mean'])}."
    if not is_clear(row):
        return f"There is no evidence that {subject.lower()} changes {noun}: the shift is {interval(row)}."
    verb = "raises" if row["mean"] > 0 else "lowers"
    least, most = sorted([abs(row["lower"]), abs(row["upper"])])
    return f"{subject} {verb} {noun} by {plain(abs(row['mean']))} (95% interval {plain(least)} to {plain(most)})."


def _by_skill(shifts: Shifts) -> Iterator[str]:
    if shifts.posterior.sizes["skill"] > 1 and not shifts.is_point:
        changes = rows_of(shifts.skills, quantity="correct")
        helped = (changes["lower"] > 0).sum()
        harmed = (changes["upper"] < 0).sum()
        yield f"A repeat clearly helps in {helped or 'none'} of those skills, and clearly harms in {harmed or 'none'}."
    if doubtful := shifts.doubtful:
        yield f"The chains mixed poorly for {counted(len(doubtful), 'skill')}, which the checks below name."


def _guess_and_slip(rows: Any) -> str:
    return " and ".join(f"{interval(rows.loc[rate])} for {rate}" for rate in SHIFTED)


def _placebo(rows: Any, is_point: bool) -> str:
    estimate = f"With each student's templates shuffled, the adjusted shift is {_guess_and_slip(rows)}."
    if is_point:
        return estimate
    if any(is_clear(rows.loc[rate]) for rate in SHIFTED):
        return (
            f"{estimate} That placebo is not zero, so allow for an error of about that size. A shuffle keeps which "
            "templates each student got, and students may differ with those."
        )
    return f"{estimate} That placebo shows no clear effect."


def _other_priors(shifts: Shifts) -> Iterator[str]:
    by_prior = shifts.sensitivity
    if by_prior.empty:
        return
    # The default prior needs no reweighting, so it has no Pareto k, and stays in.
    reliable = by_prior[~(by_prior["pareto_k"] > MAX_PARETO_K)]
    largest_move = reliable["mean"].sub(by_prior["mean"]["default"], level="quantity").abs().max()
    others = [prior for prior in reliable.index.unique("prior") if prior != "default"]
    if others:
        yield f"Under {counted(len(others), 'other prior')}, no mean shift moves by more than {plain(largest_move)}."


def _replicates(shifts: Shifts) -> Iterator[str]:
    if shifts.accuracy.empty or shifts.is_point:
        return
    rows = shifts.accuracy.loc["adjusted"]
    missed = rows[(rows["observed"] < rows["lower"]) | (rows["observed"] > rows["upper"])]
    if len(missed):
        gaps = " and ".join((missed["mean"] - missed["observed"]).map(signed))
        conditions = " and ".join(f'"{condition}"' for condition in missed.index)
        yield f"Logs simulated from the adjusted model miss the real share right on {conditions} attempts by {gaps}."


def _history(shifts: Shifts) -> Iterator[str]:
    if len(shifts.decay):
        changes = _changes(shifts.decay, {1: "one attempt back", 2: "two back", 3: "three back"})
        yield f"Having met the template before changes the chance of a right answer by {changes}."
    if len(shifts.switching):
        runs = {1: "after one attempt at a template", 2: "after two in a row", 3: "after three or more"}
        yield f"A switch, against staying, changes it by {_changes(shifts.switching, runs)}."


def _changes(table: pd.DataFrame, words: Mapping[Any, str]) -> str:
    """Each row's change in P(correct), followed by the words for its count of attempts."""
    rows = rows_of(table, quantity="correct").to_dict("index")
    return "; ".join(f"{interval(row)} {words[count]}" for count, row in rows.items())
