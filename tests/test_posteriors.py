from types import SimpleNamespace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from oracles import by_parameter, log_of

import knowtrace as kt
from knowtrace.inference.methods import nutpie_sampler
from knowtrace.inference.methods.convergence import check
from knowtrace.inference.methods.nuts import sample_until_sound
from knowtrace.inference.settings import Nuts


def standard_error(summary):
    return summary["sd"] / np.sqrt(summary["ess_bulk"])


def test_pymc_agrees_with_the_fused_density_within_monte_carlo_error(small_log, small_posterior):
    one = small_posterior.summary()
    other = kt.fit(small_log, "bkt-st", backend="pymc").summary()
    assert (abs(one["mean"] - other["mean"]) < 4 * np.hypot(standard_error(one), standard_error(other))).all()
    np.testing.assert_allclose(one["sd"], other["sd"], rtol=0.12)


def test_numpyro_samples_only_what_is_free_and_each_skill_gets_its_own_levels():
    log = kt.simulate(students=30, skills=2, templates=2, seed=3)
    model = kt.BKT(varies={"guess": "template"}, fixed={"slip": {"skill-1": 0.1}, "initial": 0.4})
    fits = [kt.fit(log, model, backend=backend, chains=2, draws=500, retries=0) for backend in ("fused", "numpyro")]
    one, other = (fit.summary().set_index(["skill", "parameter"]) for fit in fits)
    is_fixed = one["ess_bulk"].isna()
    assert other["mean"][is_fixed].tolist() == pytest.approx([0.4, 0.1, 0.4])
    assert (abs(one["mean"] - other["mean"]) < 4 * np.hypot(standard_error(one), standard_error(other)))[
        ~is_fixed
    ].all()


def test_nuts_and_svi_give_the_posterior_that_importance_sampling_gives():
    """The oracle weights constrained prior draws by the likelihood, so it checks priors and Jacobians too."""
    sequences = [[0, 1, 1, 1], [0, 0, 1, 0, 1], [1, 1, 1]]
    shapes = {"initial": (2, 3), "learn": (1, 4), "guess": (3, 3), "slip": (2, 3)}
    draws = np.random.default_rng(0).beta(*np.transpose(list(shapes.values())), size=(400_000, 4))
    draws = draws[draws[:, 2] + draws[:, 3] < 1]
    initial, learn, guess, slip = draws.T
    weights = np.ones(len(draws))
    for answers in sequences:
        unknown, known = 1 - initial, initial
        for right in answers:
            unknown, known = unknown * (guess if right else 1 - guess), known * (1 - slip if right else slip)
            unknown, known = unknown * (1 - learn), known + unknown * learn
        weights *= unknown + known
    mean = np.average(draws, axis=0, weights=weights)
    sd = np.sqrt(np.average((draws - mean) ** 2, axis=0, weights=weights))

    model = kt.BKT(priors={name: kt.Beta(*own) for name, own in shapes.items()})
    summary = kt.fit(log_of(sequences), model).summary()
    assert (abs(summary["mean"] - mean) < 4 * standard_error(summary)).all()
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.06)
    approximate = kt.fit(log_of(sequences), model, method="svi")
    np.testing.assert_allclose(by_parameter(approximate), mean, atol=0.025)
    np.testing.assert_allclose(by_parameter(approximate, "sd"), sd, rtol=0.2)


def test_svi_is_flagged_when_it_has_not_found_the_posterior():
    log = kt.simulate(students=3000, skills=1)
    assert "approximation" in kt.fit(log, kt.BKTST(forgetting=True), method="svi", steps=1).flagged()


def test_default_priors_centre_the_shift_on_zero():
    draws = kt.BKTST().draw_prior(100_000, np.random.default_rng(0))
    assert (draws[:, [3, 5]] - draws[:, [2, 4]]).mean(axis=0) == pytest.approx(0, abs=0.004)
    assert (draws[:, 2:4] + draws[:, 4:] < 1).all()


@pytest.mark.parametrize("fault", ["diverges", "disagrees"])
@pytest.mark.parametrize(("faulty_rounds", "retries", "flagged"), [(1, 1, None), (3, 2, ["skill-2"])])
def test_a_failing_skill_is_resampled_and_then_flagged(monkeypatch, small_log, fault, faulty_rounds, retries, flagged):
    runs, sample = [], nutpie_sampler.sample

    def spoiled(run, label):
        runs.append(run)
        chains = sample(run, label)
        position = [np.array_equal(target.ints, runs[0].targets[1].ints) for target in run.targets].index(True)
        if len(runs) <= faulty_rounds and fault == "diverges":
            chains["diverging"][position, 0, 0] = True
        elif len(runs) <= faulty_rounds:
            chains["positions"][position, 0] -= 3
        return chains

    monkeypatch.setattr(nutpie_sampler, "sample", spoiled)
    fit = kt.fit(small_log, retries=2)
    assert fit.diagnostics["retries"].sel(skill="skill-2") == retries
    assert fit.flagged().get("sampling") == flagged
    if fault == "diverges":
        assert runs[1].pace.target_accept > runs[0].pace.target_accept
    assert len(runs[1].targets) < len(runs[0].targets)


def test_a_short_run_is_extended_and_thinned_evenly():
    """Each position is the number of transitions so far, and the first round's chains disagree a little."""
    space = SimpleNamespace(target=None, values_at=np.asarray)
    space.refitted = lambda values, last: (space, last)

    def count_transitions(run, label):
        positions = run.starts[:, :, None] + run.pace.thin * np.arange(1, run.pace.draws + 1)[:, None]
        zeros = 0 * positions[..., 0]
        return {"positions": positions, "lp": zeros, "diverging": zeros < 0, "acceptance_rate": zeros + 0.9}

    def reported(values):
        return (
            np.random.default_rng(0).normal(size=values.shape) + 0.5 * (values.max() == 1000) * np.eye(4, 1)[..., None]
        )

    sampled = sample_until_sound(
        count_transitions, [space], np.zeros((1, 4, 1)), Nuts(), np.random.default_rng(0), None, reported
    )
    assert (sampled.checks["retries"], sampled.failed) == (1, False)
    kept = sampled.values[0, 0, :, 0]
    assert kept[0] > 1
    assert kept == pytest.approx(kept[0] * np.arange(1, 1001), abs=1)


def test_a_stuck_chain_goes_on_with_smaller_steps_and_its_draws_are_not_kept():
    space = SimpleNamespace(target=None, values_at=np.asarray)
    space.refitted = lambda values, last: (space, last)

    def stick_unless_careful(run, label):
        positions = np.random.default_rng(0).normal(size=(1, 4, run.pace.draws, 1))
        acceptance = np.full(positions.shape[:3], run.pace.target_accept)
        if run.pace.target_accept == Nuts.target_accept:
            positions[0, 0] = 9
            acceptance[0, 0] = 0
        return {
            "positions": positions,
            "lp": 0 * acceptance,
            "diverging": acceptance < 0,
            "acceptance_rate": acceptance,
        }

    starts = np.zeros((1, 4, 1))
    sampled = sample_until_sound(stick_unless_careful, [space], starts, Nuts(), np.random.default_rng(0), None)
    assert (sampled.checks["retries"], sampled.failed) == (1, False)
    assert sampled.values.max() < 9


@given(st.integers(10, 60), st.integers(0, 2**16))
def test_the_checks_are_arvizs_with_ties_and_odd_lengths(n_draws, seed):
    draws = np.random.default_rng(seed).normal(size=(3, n_draws)).cumsum(axis=1).round()
    checks = check(draws[None, ..., None], np.zeros((1, 3, n_draws)))
    assert checks["r_hat"].item() == pytest.approx(array_stats.rhat(draws))
    assert checks["ess_bulk"].item() == pytest.approx(array_stats.ess(draws, method="bulk"))


def test_diagnostics_are_arvizs(small_posterior):
    import arviz as az

    data, own = small_posterior.to_arviz(), small_posterior.diagnostics.sel(parameter="learn")
    np.testing.assert_allclose(own["r_hat"], az.rhat(data)["learn"])
    np.testing.assert_allclose(own["ess_bulk"], az.ess(data)["learn"])
