import numpy as np
import pandas as pd
import pytest
from oracles import finite_differences
from scipy import optimize, stats

import knowtrace as kt
from knowtrace.inference.methods.laplace import find_mode
from knowtrace.inference.methods.whitening import coordinates_of, values_at
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.log_density import log_density
from knowtrace.models.bkt.parameter_tables import parameter_table
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.linear_predictor import SPREAD_DOUBT
from knowtrace.models.bkt.pooled.skill_rates import skill_predictor, skill_values

MODEL = kt.BKTST(pooled=True)


@pytest.fixture(scope="module")
def log():
    """Four skills that are learned quickly, and one like them that only two students met."""
    table = kt.simulate({"learn": 0.6}, students=150, skills=5, seed=2).frame[
        ["student", "skill", "template", "correct"]
    ]
    return kt.read_log(table[(table["skill"] != "skill-5") | (table["student"].cat.codes < 2)])


@pytest.fixture(scope="module")
def posterior(log):
    return kt.fit(log, MODEL)


@pytest.fixture(scope="module")
def pooled(log):
    return PooledLikelihood(skill_predictor(MODEL, log.skills), Design.of(MODEL, log).sequences)


def direct_log_posterior(log, design, coefficients, log_spreads):
    """From scipy's densities, and the likelihood that the filter gives."""
    values = parameter_table(MODEL, log.skills, skill_values(MODEL, design, coefficients))
    rows = kt.from_parameters("bkt-st", values).predict(log)
    likelihood = stats.bernoulli.logpmf(rows["correct"], rows["p_correct"]).sum()
    priors = stats.norm.logpdf(coefficients, design.prior_means, design.prior_sds(log_spreads)).sum()
    return likelihood + priors + stats.norm.logpdf(log_spreads, design.log_spread_medians, SPREAD_DOUBT).sum()


def test_the_samplers_coordinates_leave_the_posterior_unchanged(log, pooled):
    coordinates, design = coordinates_of(pooled, find_mode(pooled, None)), pooled.predictor
    target = pooled.posterior(coordinates)
    gaps = []
    for z in np.random.default_rng(0).normal(size=(3, len(coordinates.centre))):
        values = values_at(z, coordinates)
        jacobian = optimize.approx_fprime(z, lambda position: values_at(position, coordinates))
        expected = direct_log_posterior(log, design, *np.split(values, [design.size])) + np.linalg.slogdet(jacobian)[1]
        value, gradient = log_density(z, *target)
        gaps.append(value - expected)
        slopes = finite_differences(lambda position: log_density(position, *target)[0], z)
        np.testing.assert_allclose(gradient, slopes, atol=1e-4)
    assert np.ptp(gaps) < 1e-3


def test_the_mode_is_a_peak_of_the_direct_posterior(log, pooled):
    mode = find_mode(pooled, None)
    assert mode.converged
    for way in np.eye(pooled.predictor.size)[::7] @ mode.factor.T:
        low, peak, high = (
            direct_log_posterior(log, pooled.predictor, mode.centre + s * way, mode.log_spreads) for s in (-0.3, 0, 0.3)
        )
        # A step of .3 sd costs .045 under the Gaussian.
        np.testing.assert_allclose([peak - low, peak - high], 0.045, atol=0.025)


def test_a_small_skill_borrows_from_the_others(log, posterior):
    alone = kt.fit(log, "bkt-st", retries=0)
    pooled_row, own_row = (
        fit.summary().set_index(["skill", "parameter"]).loc["skill-5", "learn"] for fit in (posterior, alone)
    )
    assert abs(pooled_row["mean"] - 0.6) < 0.15 < abs(own_row["mean"] - 0.6)
    assert pooled_row["sd"] < own_row["sd"]
    assert "sampling" not in posterior.flagged()
    assert (posterior.posterior["guess"] + posterior.posterior["slip"] < 1).all()
    assert posterior.population().loc["slip[same]", "mean"]["upper"] < 0


@pytest.mark.parametrize("backend", ["numpyro", pytest.param("pymc", marks=pytest.mark.second_stack)])
def test_each_library_agrees_with_the_fused_density(log, posterior, backend):
    other = kt.fit(log, MODEL, backend=backend, chains=2, draws=1200, retries=0)
    one, two = posterior.summary(), other.summary()
    error = one["sd"] * np.sqrt(1 / one["ess_bulk"] + 1 / two["ess_bulk"])
    assert (abs(one["mean"] - two["mean"]) < 4 * error).all()
    np.testing.assert_allclose(two["sd"], one["sd"], rtol=0.25)


def test_an_unseen_skill_gets_the_population_with_a_wide_interval(log, posterior, tmp_path):
    posterior.with_predictive(log, draws=8).save(tmp_path / "fit.nc")
    table = pd.DataFrame({"student": 1, "skill": ["skill-1", "new"], "template": "t", "correct": 1})
    seen, unseen = kt.load(tmp_path / "fit.nc").trace(kt.read_log(table), raw=True).to_dict("records")
    assert (seen["fallback"], unseen["fallback"]) == (False, True)
    assert unseen["mastery_before"] == pytest.approx(posterior.posterior["initial"].mean().item(), abs=0.03)
    assert (
        unseen["mastery_before_upper"] - unseen["mastery_before_lower"]
        > seen["mastery_before_upper"] - seen["mastery_before_lower"]
    )


@pytest.mark.parametrize("model", [kt.BKT(pooled=True, forgetting=True), kt.BKTST(pooled=True, first_apart=True)])
def test_a_tight_prior_holds_the_populations_centre(log, model):
    tight = type(model)(model.forgetting, {"initial": kt.Beta(2000, 8000)}, model.first_apart, pooled=True)
    centre = kt.fit(log, tight, method="map").population()["mean"]["initial", "mean"]
    assert centre == pytest.approx(np.log(0.25), abs=0.03)


def test_em_is_refused_for_want_of_priors(log):
    with pytest.raises(kt.DataError, match="'nuts', 'map', 'svi'"):
        kt.fit(log, MODEL, method="em")
