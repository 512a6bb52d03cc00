import numpy as np
import pandas as pd
import pytest
from confounded import CONFOUNDS, confounded_table
from hypothesis import given
from hypothesis import strategies as st

import knowtrace as kt
from knowtrace.analysis.ability import score_elsewhere
from knowtrace.analysis.shifts.ability import history_with_ability
from knowtrace.analysis.shifts.adjusted_model import adjusted_model
from knowtrace.analysis.shifts.assignment import assignment
from knowtrace.analysis.shifts.history import template_history

pytestmark = pytest.mark.second_stack


def by_map(table):
    return kt.shifts(kt.read_log(table), method="map", checks=False)


@pytest.fixture(scope="module")
def all_confounds():
    log = kt.read_log(confounded_table(0, seed=0, students=400, skills=4, confounds=CONFOUNDS))
    return kt.shifts(log, checks=False, chains=2, draws=200, warmup=60, retries=0)


def test_all_confounds_at_once_leave_zero_within_three_sds(all_confounds):
    changes = all_confounds.estimates.loc[["adjusted", "model-free"]]
    assert (changes["mean"].abs() < 0.75 * (changes["upper"] - changes["lower"])).all()


@pytest.mark.parametrize("confound", ["blocks", "breaks"])
def test_a_tutors_choices_fool_the_papers_shift_and_not_ours(confound):
    """The mean of four such logs has an sd of about .007, and the tolerances are three of those."""
    tables = (confounded_table(0, seed, students=400, skills=4, confounds=[confound]) for seed in range(4))
    means = sum(by_map(table).estimates["mean"] for table in tables) / 4
    assert means["unadjusted, map", "slip"] < -0.03
    assert means["adjusted", "slip"] == pytest.approx(0, abs=0.021)
    assert means["model-free", "correct"] == pytest.approx(0, abs=0.021)


def test_further_steps_of_a_problem_are_not_repeats():
    """Each wrong answer may bring an easy step of the same problem."""
    rng, rows = np.random.default_rng(0), []
    for student in range(700):
        known = rng.random() < 0.5
        for problem, template in enumerate(rng.integers(3, size=6)):
            correct = rng.random() < (0.8 if known else 0.25)
            rows.append((student, template, problem, f"{problem}", correct))
            if not correct and rng.random() < 0.5:
                rows.append((student, template, problem, f"{problem} step", rng.random() < (0.95 if known else 0.6)))
    table = pd.DataFrame(rows, columns=["student", "template", "assistment_id", "item", "correct"]).assign(skill="s")
    marked = by_map(table)
    assert marked.adjusted["mean"]["correct"] == pytest.approx(0, abs=0.03)
    assert marked.assignment["repeated"]["all", "all"] == pytest.approx(1 / 3, abs=0.02)
    assert by_map(table.drop(columns="assistment_id")).adjusted["mean"]["correct"] > 0.08


def test_scaffolding_that_is_kept_is_no_repeat():
    columns = {"user_id": 1, "skill_id": 1, "problem_id": [1, 2, 3], "template_id": 7, "original": [1, 0, 1]}
    log = kt.read_log(pd.DataFrame({**columns, "correct": [0, 1, 1]}), scaffolding=True)
    for same_log in (log, kt.read_log(log.frame)):
        assert template_history(same_log)["condition"].tolist() == ["first", "further step", "same"]


def test_the_assignment_of_two_students_by_hand():
    table = pd.DataFrame({"student": [*"aaabbb"], "template": [*"xxyxxx"], "correct": [0, 1, 1, 0, 1, 1]})
    log = kt.read_log(table.assign(skill="s"))
    rows = assignment(history_with_ability(log, log), seed=0).to_dataframe().set_index(["by", "group"])
    assert rows.index.unique("by").tolist() == ["all", "last answer"]
    assert rows["repeated"].tolist()[:3] == [3 / 4, 1 / 2, 1]
    assert rows["chance"].tolist()[:3] == pytest.approx([5 / 6] * 3)
    assert rows.loc["last answer", "difference"][["excess", "lower", "upper"]].tolist() == pytest.approx([0.5, 0, 1])


def test_the_findings_say_how_repeats_came_and_choose_their_words_by_it(all_confounds):
    text = " ".join(all_confounds.findings())
    for phrase in ("more likely after a wrong", "more likely for the strongest", "less likely after a break", "agree."):
        assert phrase in text
    assert "breaks cannot be seen" not in text

    options = {"checks": False, "chains": 2, "draws": 200, "warmup": 60, "retries": 0}
    random, tutored = (kt.simulate(students=500, skills=2, assignment=rule) for rule in ({}, {"error": 1}))
    random_text, tutored_text = (" ".join(kt.shifts(log, **options).findings()) for log in (random, tutored))
    assert "lowers slipping" in random_text
    assert "breaks cannot be seen" in random_text
    assert "goes with a fall in slipping" in tutored_text


def test_estimates_that_disagree_are_said_to(all_confounds):
    estimates = all_confounds.groups["estimates"].copy(deep=True)
    estimates[["mean", "lower", "upper"]].loc[{"estimate": "model-free"}] += 0.1
    moved = kt.Shifts({**all_confounds.groups, "estimates": estimates}, all_confounds.provenance)
    assert "The two disagree" in " ".join(moved.findings())


def test_the_adjusted_model_is_one_that_fit_takes(small_log):
    model, log = adjusted_model(small_log, history_with_ability(small_log, small_log), False, False)
    fitted = kt.fit(log, model, method="map").posterior["population_mean"].sel(term="slip[same]")
    in_shifts = kt.shifts(small_log, method="map", checks=False).groups["population"]["population_mean"]
    assert fitted.item() == in_shifts.sel(term="slip[same]").item()


@given(st.lists(st.integers(0, 1), min_size=4, max_size=4))
def test_a_score_elsewhere_ignores_every_response_that_has_the_skill(answers):
    def score(own_answers):
        skills = ["a", "a~~b", "b~~a", "a", "b", "b"]
        table = pd.DataFrame({"student": [*["x"] * 6, *["y"] * 6], "skill": skills * 2})
        # The other student's answers mirror these, so that the usual scores stay as they are.
        log = kt.read_log(table.assign(correct=[*own_answers, 1, 1, *(1 - np.array(own_answers)), 0, 0]))
        return score_elsewhere(log)[0]

    assert score(answers) == pytest.approx(2 * 0.5 / (2 + 12))
