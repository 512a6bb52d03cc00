import numpy as np
import pandas as pd
import pytest
from effect_coverage import split_at_random

import knowtrace as kt
from knowtrace.analysis.effect import estimate
from knowtrace.cli import main

pytestmark = pytest.mark.first_stack

ARMS = {"usual": {}, "<b>hints</b>": {"learn": 0.15}, "careful": {"slip": -0.1}}


@pytest.fixture(scope="module")
def log():
    return kt.simulate({"guess": 0.2, "slip": 0.2}, students=1200, skills=4, templates=0, ability=0.7, arms=ARMS)


@pytest.fixture(scope="module")
def result(log):
    return kt.effect(log, by="arm", on="learn", control="usual", draws=200)


def test_planted_effects_are_found_in_their_own_rates_and_arms(result):
    truth = pd.Series(0.0, result.rates.index)
    truth["<b>hints</b>", "learn"] = 0.15
    truth["careful", "slip"] = -0.1
    half_width = (result.rates["upper"] - result.rates["lower"]) / 2
    assert ((result.rates["mean"] - truth).abs() < 1.5 * half_width).all()
    assert (result.population["lower"] > 0).to_dict() == {"<b>hints</b>": True, "careful": False}
    assert result.arms["students"].to_dict() == {"usual": 400, "<b>hints</b>": 400, "careful": 400}
    assert result.skills["mean"]["<b>hints</b>"].between(0.07, 0.23).all()


def test_copies_of_a_students_skills_do_not_make_the_interval_narrower(monkeypatch):
    """A posterior would take nine copies for nine times the evidence, and be three times as sure."""
    monkeypatch.setattr(estimate, "score_elsewhere", lambda log: np.zeros(log.n_rows))
    table = split_at_random(kt.simulate(students=300, skills=1, templates=0), seed=0).frame
    table = table[["student", "skill", "correct", "arm"]]
    copies = pd.concat([table.assign(skill=copy) for copy in range(9)], ignore_index=True)
    widths = []
    for rows in (table, copies):
        row = kt.effect(kt.read_log(rows, extra=["arm"]), "arm", "slip", draws=200).population.iloc[0]
        widths.append(row["upper"] - row["lower"])
    assert widths[1] > 0.7 * widths[0]


def test_random_halves_of_unequal_students_rarely_differ():
    log = kt.simulate(students=120, skills=6, templates=0, ability=1.5)
    tables = [kt.effect(split_at_random(log, seed), "arm", draws=100, seed=seed).rates for seed in range(10)]
    rows = pd.concat(tables)
    assert ((rows["lower"] > 0) | (rows["upper"] < 0)).sum() <= 6


def test_blank_arms_and_skills_of_one_arm_are_left_out_in_the_open():
    table = kt.simulate(students=60, skills=3, arms={"a": {}, "b": {}}).frame.astype({"arm": str})
    table = table[(table["skill"] != "skill-3") | (table["arm"] == "a")]
    is_blank = table["student"] == "simulated-1"
    result = kt.effect(kt.read_log(table.assign(arm=table["arm"].mask(is_blank)), extra=["arm"]), "arm", draws=100)
    assert result.skills.index.tolist() == [("b", "skill-1"), ("b", "skill-2")]
    assert f"blank arm: {is_blank.sum()}" in repr(result)
    by_skill = result.skills
    assert result.population["mean"]["b"] == pytest.approx(np.average(by_skill["mean"], weights=by_skill["students"]))


def test_a_saved_effect_gives_the_same_report_with_the_arms_as_text(result, tmp_path):
    result.save(tmp_path / "effect.nc")
    for name, shown in {"fresh": result, "loaded": kt.load(tmp_path / "effect.nc")}.items():
        kt.write_report(shown, tmp_path / name / "report.html")
    page = (tmp_path / "fresh/report.html").read_text(encoding="utf-8")
    assert page == (tmp_path / "loaded/report.html").read_text(encoding="utf-8")
    assert "The learn rate is higher in the arm" in page
    assert "<b>hints" not in page
    assert b"simulated-" not in (tmp_path / "effect.nc").read_bytes()


def test_the_commands_plant_an_effect_and_find_it(tmp_path):
    data = str(tmp_path / "log.csv")
    assert main(["simulate", "--effect", "forget=0.15", "--ability", "0.5", "--students", "400", "--out", data]) == 0
    assert main(["effect", data, "--by", "arm", "--on", "forget", "--draws", "100", "--out", str(tmp_path)]) == 0
    assert kt.load(tmp_path / "effect.nc").population["lower"]["treated"] > 0
    assert len(pd.read_csv(tmp_path / "effect.csv")) == 6
    assert "Does forget differ by arm?" in (tmp_path / "effect.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arm", "options", "message"),
    [
        (lambda student: 0, {}, "takes 2 to 20 arms"),
        (lambda student: student, {}, "takes 2 to 20 arms"),
        (lambda student: student < 2, {}, "needs 5 students"),
        (lambda student: student % 2, {"control": "c"}, "no arm"),
        (lambda student: student % 2, {"on": "speed"}, "no rate"),
        (lambda student: student % 2, {"by": "class"}, r"extra=\['class'\]"),
        (lambda student: student % 2, {"by": "skill"}, "no skill in common"),
        (lambda student: student % 2, {"by": "correct"}, "answers themselves"),
    ],
)
def test_what_cannot_be_compared_is_refused(small_log, arm, options, message):
    table = small_log.frame
    log = kt.read_log(table.assign(arm=arm(table["student"].cat.codes)), extra=["arm"])
    with pytest.raises(kt.DataError, match=message):
        kt.effect(log, **{"by": "arm", **options})
