"""Slopes on numeric columns, and bkt-irt's difficulties and abilities."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import by_parameter, filtered, finite_differences, practice_table
from scipy import stats
from scipy.special import expit, logit

import knowtrace as kt
from knowtrace.datasets.folds import hold_out
from knowtrace.inference.methods.laplace import find_mode
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.pooled import terms
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood

TIMED = kt.BKT(forgetting=True, varies={"forget": kt.Covariate("time", "gap"), "learn": kt.Covariate("hints")})
QUICK = {"nuts": {"chains": 2, "draws": 200, "warmup": 100, "retries": 0}, "svi": {"steps": 150, "draws": 200}}
SAMPLERS = [pytest.param("nuts", marks=pytest.mark.first_stack), pytest.param("svi", marks=pytest.mark.second_stack)]


def timed(rows):
    return 0.3, expit(-2 + 0.7 * rows["hints"]), expit(-4 + 0.8 * np.log1p(rows["wait"])), 0.15, 0.08


def read(table):
    return kt.read_log(table, extra=["time", "hints"])


@pytest.mark.parametrize("method", ["map", *SAMPLERS])
def test_slopes_are_recovered_per_unit_of_the_users_column(method):
    log = read(practice_table(timed, 4000 if method == "map" else 400))
    table = kt.fit(log, TIMED, method=method, **QUICK.get(method, {})).summary().set_index("parameter")
    truth = pd.Series({"learn[hints]": 0.7, "forget[time gap]": 0.8, "learn": expit(-1.3), "guess": 0.15})
    table = table.loc[truth.index]
    assert ((table["mean"] - truth).abs() < (0.15 * truth if method == "map" else 3 * table["sd"])).all()
    assert not (table["sd"] > 0.4 * truth).any()


def test_predictions_follow_from_the_reported_slopes(tmp_path):
    table = practice_table(timed, 60)
    kt.fit(read(table), TIMED, method="map").save(tmp_path / "fit.nc")
    fit = kt.load(tmp_path / "fit.nc")
    found, gaps = by_parameter(fit), np.log1p(table["wait"][:-60])

    def rates(rows):
        learn = logit(found["learn"]) + found["learn[hints]"] * (rows["hints"] - table["hints"].mean())
        forget = logit(found["forget"]) + found["forget[time gap]"] * (np.log1p(rows["wait"]) - gaps.mean())
        return found["initial"], expit(learn), expit(forget), found["guess"], found["slip"]

    expected = filtered(table, rates)
    np.testing.assert_allclose(fit.predict(read(table))["p_correct"], expected)
    likelihood = stats.bernoulli.logpmf(table["correct"], expected).sum()
    assert fit.diagnostics["log_likelihood"].item() == pytest.approx(likelihood)
    assert fit.with_log_likelihood(read(table)).groups["log_likelihood"]["answers"].sum() == pytest.approx(likelihood)
    dated = table.assign(time=(pd.Timestamp("2024-01-01") + pd.to_timedelta(table["time"], "s")).astype(str))
    np.testing.assert_allclose(fit.predict(read(dated))["p_correct"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("column", "value", "message"), [("hints", None, "no number in 1 rows"), ("time", -5, "falls")]
)
def test_a_covariate_that_cannot_be_used_is_named(column, value, message):
    table = practice_table(timed, 3)
    table.loc[7, column] = value
    with pytest.raises(kt.DataError, match=message):
        kt.fit(read(table), TIMED, method="map")


def world(students, seed=0):
    """Students who differ in ability, on 3 skills of 40 items that differ in difficulty."""
    rng = np.random.default_rng(seed)
    ability, difficulty, items = rng.normal(size=students), rng.normal(0, 0.8, 120), []

    def rates(rows):
        items.append(rng.integers(40, size=len(rows)) + 40 * rows["skill"].to_numpy())
        ease = ability[rows["student"]] - difficulty[items[-1]]
        slip = expit(-2 - ease)
        return 0.3, 0.2, 0.02, (1 - slip) * expit(-1 + ease), slip

    table = practice_table(rates, students, 8, seed, skills=range(3)).assign(item=np.concatenate(items))
    table = table.sort_values("skill", kind="stable").assign(template=table["item"] // 10)
    return table[["student", "skill", "item", "template", "correct"]].reset_index(drop=True), difficulty


@pytest.fixture(scope="module")
def fitted():
    table, _ = world(60)
    return table, kt.fit(kt.read_log(table), "bkt-irt", method="map")


@pytest.mark.parametrize("method", ["map", *SAMPLERS])
def test_bkt_irt_finds_the_difficulties_and_predicts_new_students_better(method):
    table, difficulty = world(600 if method == "map" else 160)
    train, test = hold_out(kt.read_log(table.drop(columns="template")), 0.25, seed=0)
    fit = kt.fit(train, "bkt-irt", method=method, **QUICK.get(method, {}))
    rows = fit.summary().set_index("parameter").loc[[f"difficulty[item={item}]" for item in range(120)]]
    assert stats.pearsonr(rows["mean"], difficulty).statistic > (0.9 if method == "map" else 0.75)
    assert 0.55 < fit.population()["mean"]["difficulty[item]", "sd"] < 1
    if method != "map":
        assert ((rows["lower"] < difficulty) & (difficulty < rows["upper"])).mean() > 0.8
    rival = kt.fit(train, kt.BKT(forgetting=True), method="map")
    assert kt.score(fit.predict(test))["auc"] > kt.score(rival.predict(test))["auc"] + 0.03
    assert fit.rate_table(20).apply(test).rates[:, 3:].sum(axis=1).max() < 1


def test_bkt_irt_takes_what_the_log_has(fitted):
    assert fitted[1].model == kt.BKTIRT(templates=True, difficulty=["template", "item"], time=False)
    bare = kt.fit(kt.read_log(fitted[0][["student", "skill", "correct"]]), "bkt-irt", method="map")
    assert (bare.model.level_terms, bare.model.conditions, bare.model.title) == ((), (None,), "bkt-irt")


@settings(max_examples=15)
@given(st.integers(0, 2**16))
def test_flipping_an_answer_changes_no_earlier_prediction(fitted, seed):
    rng, (table, fit) = np.random.default_rng(seed), fitted
    table = table[table["student"] < 3].sample(frac=1, random_state=seed).reset_index(drop=True)
    table["skill"] = table["skill"].astype(str).where(rng.random(len(table)) < 0.7, "0~~1")
    own = np.flatnonzero(table["student"] == 0)
    row = rng.choice(own[:-1])
    flipped = table.assign(correct=table["correct"] ^ (table.index == row))
    before, after = (fit.predict(kt.read_log(each))["p_correct"] for each in (table, flipped))
    np.testing.assert_array_equal(before != after, np.isin(table.index, own[own > row]))


def likelihood_of(model, log):
    design = Design.of(model, log)
    return PooledLikelihood(terms.PooledTerms.of(design).predictor, design.sequences)


def test_the_gradient_under_limits_matches_finite_differences(fitted):
    model = kt.BKTIRT(bounds={"guess": (0.1, 0.8), "slip": (0.05, 0.5)}, fixed={"learn": {"1": 0.3}})
    log = kt.read_log(fitted[0][fitted[0]["student"] < 4])
    likelihood = likelihood_of(model.for_log(log), log)
    evaluate = likelihood.evaluate
    point = np.random.default_rng(0).uniform(0.1, 0.9, likelihood.predictor.size)
    expected = finite_differences(lambda own: evaluate(own - 0.5)[0], point)
    np.testing.assert_allclose(evaluate(point - 0.5)[1], expected, atol=1e-6)


def test_the_shortcut_for_many_levels_finds_the_exact_searchs_spreads(fitted, monkeypatch):
    log, found = kt.read_log(world(200)[0]), []
    for most in (24, 1000):
        monkeypatch.setattr(terms, "_MOST_NARROW", most)
        found.append(find_mode(likelihood_of(fitted[1].model, log), None))
    sds = [np.sqrt(own.factor.power(2).sum(axis=1)) for own in found]
    np.testing.assert_allclose(found[0].log_spreads, found[1].log_spreads, atol=0.1)
    assert np.median(np.abs(np.log(sds[0] / sds[1]))) < 0.05
    assert np.abs((found[0].centre - found[1].centre) / sds[1]).max() < 0.3


def test_the_audits_probes_follow_bkt_irt_where_no_item_matters(fitted):
    log = kt.read_log(fitted[0][["student", "skill", "template", "correct"]])
    (tracer,), watched = kt.fit(log, kt.BKTIRT(difficulty=[]), method="map").tracers(), np.arange(0, len(log.frame), 7)
    for fast, slow in zip(tracer.follow(log, watched), kt.Tracer.follow(tracer, log, watched), strict=True):
        np.testing.assert_allclose(fast, slow, atol=1e-12)
