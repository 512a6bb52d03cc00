import re

import numpy as np
import pandas as pd
import pytest
from confounded import confounded_table
from hypothesis import given
from hypothesis import strategies as st

import knowtrace as kt
from knowtrace.analysis.shifts import history
from knowtrace.analysis.shifts.adjustment import Adjustment
from knowtrace.analysis.shifts.checks import prior_sensitivity
from knowtrace.cli import main
from knowtrace.inference.settings import PooledNuts, Request
from knowtrace.models.bkt.pooled import terms as pooled_terms

pytestmark = pytest.mark.first_stack


@pytest.fixture(scope="module")
def real_effect():
    table = confounded_table(0.1, seed=0, students=500, skills=3)
    lonely = confounded_table(0.1, seed=1, students=30, skills=1, templates=1).assign(skill="one template")
    return kt.shifts(kt.read_log(pd.concat([table, lonely], ignore_index=True)))


def covers(table, truth, widened=1.5):
    """By default with intervals of about 3 sd, since one 95% interval in twenty should miss."""
    return (abs(table["mean"] - truth) <= widened * (table["upper"] - table["lower"]) / 2).tolist()


def test_confounds_fool_the_papers_shift_and_not_the_adjusted_one():
    adjusted, fooled, openings = [], 0, []
    for seed in range(3):
        log = kt.read_log(confounded_table(0, seed, students=500, skills=3))
        found = kt.shifts(
            log, checks=False, fits=[kt.fit(log, "bkt-st", draws=300, retries=0)], chains=2, draws=300, retries=0
        )
        adjusted += covers(found.population, 0, widened=1)
        fooled += not all(covers(found.estimates.loc["unadjusted, nuts"], 0, widened=1))
        openings.append(next(found.findings()))
    assert sum(adjusted) >= 5
    assert fooled >= 1
    assert sum(line.count("There is no evidence") == 3 for line in openings) >= 1


def test_a_real_shift_is_found_and_its_placebo_is_not(real_effect):
    assert real_effect.population.index.tolist() == ["guess", "slip"]
    assert covers(real_effect.estimates.loc["adjusted"], [0.1, -0.1, 0.1]) == [True] * 3
    assert real_effect.population["p_negative"]["slip"] > 0.99
    assert real_effect.estimates["mean"]["placebo, adjusted", "correct"] == pytest.approx(0, abs=0.03)
    assert real_effect.left_out == ["one template"]
    assert real_effect.convergence["sound"].all()
    assert real_effect.convergence["ess_bulk"].min() >= 400
    assert real_effect.skills["r_hat"].between(0.99, 1.01).all()
    assert real_effect.doubtful == []
    assert re.search("(lowers|fall in) slipping (by|of) 0.[01]", next(real_effect.findings()))


def test_an_effect_of_the_last_attempt_alone_has_no_tail(real_effect):
    assert covers(real_effect.decay.xs("correct", level=1), [0.1, 0, 0]) == [True] * 3
    assert covers(real_effect.switching.xs("correct", level=1), -0.1) == [True] * 3


def test_a_tail_and_a_dearer_switch_are_recovered():
    rng, rows = np.random.default_rng(0), []
    for student in range(2500):
        known, seen = rng.random() < 0.5, [None] * 3
        for template in rng.integers(3, size=10):
            gain = 0.2 if template == seen[-1] else 0.1 if template == seen[-2] else 0
            gain -= 0.1 * (template != seen[-1] == seen[-2] is not None)
            rows.append((student, "s", template, rng.random() < (0.7 if known else 0.2) + gain))
            seen.append(template)
    log = kt.read_log(pd.DataFrame(rows, columns=["student", "skill", "template", "correct"]))
    found = kt.shifts(log, method="map")
    np.testing.assert_allclose(found.decay["mean"].xs("correct", level=1), [0.2, 0.1, 0], atol=0.025)
    np.testing.assert_allclose(found.switching["mean"].xs("correct", level=1), [-0.2, -0.3, -0.3], atol=0.035)
    assert found.population[["lower", "upper", "p_positive"]].isna().all(axis=None)


def test_replicates_of_the_true_model_follow_the_stop_rule(real_effect):
    curve, accuracy = real_effect.learning_curves.loc["adjusted"], real_effect.accuracy.loc["adjusted"]
    assert np.mean(covers(curve, curve["observed"])) > 0.8
    assert covers(accuracy, accuracy["observed"]) == [True] * 3
    misses = (real_effect.accuracy["mean"] - real_effect.accuracy["observed"]).abs()
    assert misses["bkt-st", "first"] > 2 * misses["adjusted", "first"]


def test_reweighting_to_another_prior_equals_refitting_under_it(monkeypatch):
    log = kt.read_log(confounded_table(0.15, seed=3, students=40, skills=2))

    def fitted():
        fit = Adjustment.fit(
            log, log, False, False, Request("nuts", "fused", PooledNuts(draws=3000, retries=0), 0, None)
        )
        return fit.draws, fit.shift().mean("skill")

    means, terms = prior_sensitivity(*fitted())["mean"].sel(quantity="slip"), pooled_terms.rate_terms
    halved = [
        term._replace(mean=(0, 0.5)) if term.column == "same" else term for term in terms(kt.BKTST(first_apart=True))
    ]
    monkeypatch.setattr(pooled_terms, "rate_terms", lambda model: halved)
    refitted = fitted()[1].sel(quantity="slip").mean()
    assert (
        abs(means.sel(prior="shifts half as large") - refitted)
        < 0.004
        < 0.007
        < abs(means.sel(prior="default") - refitted)
    )


def test_the_history_of_a_sequence_with_a_blank():
    table = pd.DataFrame({"student": 1, "skill": "s", "template": [*"AAABCA", None, *"AB"], "correct": 1})
    found = history.template_history(kt.read_log(table))
    assert " ".join(found["condition"]) == "first same same different different different unknown unknown different"
    assert found["back"].tolist() == [0, 1, 1, 0, 0, 3, 0, 0, 0]
    assert found["run"].tolist() == [0, 1, 2, 3, 1, 1, 0, 0, 1]


@given(st.integers(0, 10**6))
def test_a_shuffle_keeps_each_sequences_templates_and_all_answers(small_log, seed):
    shuffled, keys = history.shuffle_templates(small_log, seed).frame, ["student", "skill", "template"]
    assert shuffled.groupby(keys).size().equals(small_log.frame.groupby(keys).size())
    assert shuffled["correct"].equals(small_log.frame["correct"])
    assert not shuffled["same_template"].equals(small_log.frame["same_template"])


def test_first_attempts_apart_are_recovered():
    truth = {
        "initial": 0.4,
        "learn": 0.2,
        "guess[later]": 0.15,
        "guess[first]": 0.4,
        "slip[later]": 0.2,
        "slip[first]": 0.1,
    }
    log = kt.simulate(pd.DataFrame({"skill": "s", "parameter": list(truth), "mean": truth.values()}), students=20_000)
    found = kt.fit(log, kt.BKT(first_apart=True), method="em").summary()
    np.testing.assert_allclose(found["mean"], list(truth.values()), atol=0.03)


def test_saved_shifts_open_whole(real_effect, tmp_path):
    real_effect.save(tmp_path / "shifts.nc")
    loaded = kt.load(tmp_path / "shifts.nc")
    assert loaded.provenance == real_effect.provenance
    assert all(loaded.groups[name].equals(group) for name, group in real_effect.groups.items())
    for name, results in {"fresh": real_effect, "loaded": loaded}.items():
        kt.write_report(results, tmp_path / name / "report.html")
    assert (tmp_path / "fresh/report.html").read_bytes() == (tmp_path / "loaded/report.html").read_bytes()


def test_the_command_writes_each_skills_shifts(tmp_path):
    assert main(["shifts", "--method", "map", "--no-checks", "--out", str(tmp_path)]) == 0
    assert len(pd.read_csv(tmp_path / "shifts.csv")) == 18


@pytest.mark.parametrize(
    ("templates", "message"), [(0, "needs templates"), (1, "No skill can show"), (260, "limit is 250")]
)
def test_a_log_that_cannot_show_a_shift_is_refused(templates, message):
    with pytest.raises(kt.DataError, match=message):
        kt.shifts(kt.simulate(students=500, skills=1, templates=templates))
