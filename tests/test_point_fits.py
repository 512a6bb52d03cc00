import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import by_parameter, log_likelihood_without_forgetting, log_of
from scipy import optimize, stats

import knowtrace as kt
from knowtrace.inference.methods.em import Problem, climb, em_step
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.unpooled.batches import skill_batches
from knowtrace.models.bkt.unpooled.parameters import Parameters

some_sequences = st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=12), min_size=1, max_size=15)


@given(some_sequences, st.integers(0, 2**16), st.booleans(), st.booleans())
def test_em_never_lowers_the_likelihood(sequences, seed, forgetting, constrained):
    rng, model = np.random.default_rng(seed), kt.BKTST(forgetting)
    log = log_of(sequences, templates=rng.choice(["a", "b"], sum(map(len, sequences))))
    (problem,) = Problem.each(
        skill_batches(Parameters.of(Design.of(model, log)))[0], np.zeros_like(model.prior_shapes[None]), constrained
    )
    start = values = model.draw_prior(1, rng)[0]
    plain = []
    for _ in range(30):
        height, values = em_step(problem, values)
        plain.append(height)
    stop = np.zeros(1, dtype=bool)
    accelerated = [climb(problem, start, 1e-12, steps, True, stop)[1] for steps in range(2, 30, 2)]
    assert np.diff(plain).min() > -1e-8
    assert np.diff([plain[0], *accelerated]).min() > -1e-8


@pytest.mark.parametrize("model", [kt.BKT, kt.BKTST])
def test_map_under_flat_priors_equals_em(small_log, model):
    flat = model(priors={name: kt.Beta(1, 1) for name in model().labels})
    pd.testing.assert_frame_equal(
        kt.fit(small_log, flat, method="map").summary(), kt.fit(small_log, model(), method="em").summary()
    )


@pytest.mark.parametrize("method", ["em", "map"])
def test_estimates_equal_a_general_optimisers(method):
    log = kt.simulate(students=150, skills=1, seed=3)
    sequences = log.frame.groupby("student")["correct"].agg(tuple).value_counts()
    model = kt.BKT(priors={"guess": kt.Beta(20, 40)})

    def cost(values):
        prior = stats.beta.logpdf(values, *model.prior_shapes.T).sum() if method == "map" else 0
        return -prior - sum(n * log_likelihood_without_forgetting(own, *values) for own, n in sequences.items())

    best = optimize.minimize(cost, [0.5, 0.2, 0.2, 0.2], bounds=[(1e-6, 0.99)] * 4, tol=1e-13)
    np.testing.assert_allclose(by_parameter(kt.fit(log, model, method=method)), best.x, atol=1e-3)


@given(some_sequences, st.sampled_from(["em", "map"]))
def test_any_small_log_gives_a_constrained_fit_and_finite_scores(sequences, method):
    log = log_of(sequences)
    fit = kt.fit(log, method=method)
    values = by_parameter(fit)
    assert values["guess"] + values["slip"] < 1
    assert fit.predict(log)["p_correct"].between(0, 1, inclusive="neither").all()


def test_the_papers_recipe_is_plain_em_from_its_start(small_log):
    log, model = small_log.select(skills="skill-1"), kt.BKTST()
    problem = next(
        Problem.each(skill_batches(Parameters.of(Design.of(model, log)))[0], np.zeros((len(log.skills), 6, 2)), False)
    )
    values = np.array([0.5, 0.1, 0.1, 0.1, 0.1, 0.2])
    # One rough climb and one fine one, of two steps each.
    for _ in range(4):
        _, values = em_step(problem, values)
    fit = kt.fit(log, model, method="em", recipe="paper", max_steps=2)
    np.testing.assert_allclose(by_parameter(fit), values)
    assert "not-converged" in fit.flagged()


def test_the_papers_recipe_may_end_degenerate_and_says_so():
    fit = kt.fit(log_of([[1, 1, 1, 0, 0, 0]] * 100), method="em", recipe="paper")
    assert by_parameter(fit)[["guess", "slip"]].sum() > 1
    assert "degenerate" in by_parameter(fit, "flag")["guess"]


def test_forgetting_is_recovered():
    truth = {"initial": 0.4, "learn": 0.25, "forget": 0.1, "guess": 0.2, "slip": 0.1}
    log = kt.simulate(truth, students=4000, skills=1, stop_after=None, max_attempts=12)
    fit = kt.fit(log, kt.BKT(forgetting=True), method="em")
    assert by_parameter(fit).to_dict() == pytest.approx(truth, abs=0.025)


def test_point_fits_show_no_interval(small_log):
    summary = kt.fit(small_log, method="map").summary()
    assert list(summary) == ["skill", "parameter", "mean", "sd", "lower", "upper", "ess_bulk", "r_hat", "flag"]
    assert summary[["sd", "lower", "upper"]].isna().all().all()


def test_a_one_template_skill_is_flagged_and_left_out_of_averages(small_log):
    table = small_log.frame[["student", "skill", "correct", "template"]].astype({"template": str})
    table.loc[table["skill"] == "skill-1", "template"] = "only"
    fit = kt.fit(kt.read_log(table), "bkt-st", method="map")
    assert fit.flagged()["uninformed"] == ["skill-1"]
    others = fit.posterior["guess"].sel(condition="different", skill=["skill-2", "skill-3"]).mean().item()
    assert fit.averages().loc["guess[different]", ["mean", "skills"]].tolist() == pytest.approx([others, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "bkt_st"}, "Choose from: 'bkt', 'bkt-st'"),
        ({"method": "mcmc"}, "Choose from: 'nuts', 'importance', 'em', 'map', 'svi'"),
        ({"method": "svi", "backend": "pymc"}, "nuts on fused or pymc or numpyro"),
        ({"method": "em", "draws": 5}, "no setting 'draws'"),
        ({"method": "em", "forgetting": True}, "belongs to the model"),
        ({"chains": 1}, "chains must be a whole number of at least 2"),
        ({"model": kt.BKT(priors={"slip": kt.Beta(0.5, 2)}), "method": "map"}, "no mode"),
    ],
)
def test_bad_requests_name_the_alternatives(small_log, options, message):
    with pytest.raises(kt.DataError, match=message):
        kt.fit(small_log, **options)


def test_a_wrong_prior_name_is_answered_with_the_right_ones():
    with pytest.raises(kt.DataError, match="'initial', 'learn', 'guess', 'slip'"):
        kt.BKT(priors={"forget": kt.Beta(1, 9)})


def test_bkt_st_needs_templates():
    with pytest.raises(kt.DataError, match="needs templates"):
        kt.fit(log_of([[1, 0]]), "bkt-st", method="em")


@pytest.mark.parametrize("model", [kt.BKT(), kt.BKTST(pooled=True), kt.BKT(varies={"guess": "template"}), kt.AFM()])
def test_a_fit_lets_go_of_its_log_at_once(model):
    kt.fit(kt.simulate(students=30, skills=2), model, method="map")  # Compiling leaves garbage of its own.
    gc.disable()
    try:
        log = kt.simulate(students=30, skills=2)
        kt.fit(log, model, method="map").predict(log)
        remains = weakref.ref(log)
        del log
        assert remains() is None
    finally:
        gc.enable()
