"""Importance sampling against quadrature and NUTS, and what becomes of a skill that it cannot fit."""

import numpy as np
import pytest
from oracles import log_likelihood_without_forgetting, log_of

import knowtrace as kt
from knowtrace.inference.methods import importance

ENDS = ["lower", "upper"]


@pytest.fixture(scope="module")
def weighed(small_log):
    return kt.fit(small_log, "bkt-st", method="importance")


def test_it_gives_the_posterior_that_quadrature_gives():
    """Guess and slip are free, so the constraint between them and a skewed prior both count."""
    answers = [[0, 1, 1, 0], [1, 0, 0], [0, 0, 1, 1, 1], [1, 1, 0, 1]]
    model = kt.BKT(fixed={"initial": 0.4, "learn": 0.2}, priors={"guess": kt.Beta(2, 1), "slip": kt.Beta(1, 3)})
    grid = (np.arange(60) + 0.5) / 60
    guess, slip = np.array([(guess, slip) for guess in grid for slip in grid + 1e-9 if guess + slip < 1.001]).T
    likelihood = [
        sum(log_likelihood_without_forgetting(np.array(student), 0.4, 0.2, *point) for student in answers)
        for point in zip(guess, slip, strict=True)
    ]
    # The cells along the constraint are cut in half by it.
    weights = np.exp(likelihood) * guess * (1 - slip) ** 2 * np.where(guess + slip > 0.999, 0.5, 1)
    fit = kt.fit(log_of(answers), model, method="importance", draws=20_000)
    assert not fit.diagnostics["by_nuts"].any()
    for name, values in {"guess": guess, "slip": slip}.items():
        for power in (1, 2):
            expected = np.average(values**power, weights=weights)
            assert (fit.posterior[name] ** power).mean() == pytest.approx(expected, abs=0.004)
    assert (fit.posterior["learn"] == 0.2).all()


def test_its_intervals_are_those_of_nuts(weighed, small_log):
    """Both have many draws, since the ends of a long tail are hard to place."""
    by_nuts = kt.fit(small_log, "bkt-st", draws=8000).summary()
    gaps = (kt.fit(small_log, "bkt-st", method="importance", draws=20_000).summary()[ENDS] - by_nuts[ENDS]).div(
        by_nuts["sd"], axis=0
    )
    assert gaps.abs().max(axis=None) < 0.3
    assert (weighed.diagnostics["pareto_k"] < 0.7).all()
    assert (weighed.diagnostics["ess"] > 1000).all()


def test_only_a_skill_that_fails_its_checks_goes_to_nuts(monkeypatch, small_log, weighed):
    draw = importance.weighted_draws

    def spoiled(skill, mixture, n_draws, rng):
        sample = draw(skill, mixture, n_draws, rng)
        noise = 3 * rng.exponential(size=n_draws) if skill.skills[0] == 1 else 0
        return sample._replace(log_weights=sample.log_weights + noise)

    monkeypatch.setattr(importance, "weighted_draws", spoiled)
    fit = kt.fit(small_log, "bkt-st", method="importance")
    assert fit.diagnostics["by_nuts"].to_numpy().tolist() == [0, 1, 0]
    assert "sampling" not in fit.flagged()
    assert fit.posterior.isel(skill=[0, 2]).equals(weighed.posterior.isel(skill=[0, 2]))
    gaps = (fit.summary()["mean"] - weighed.summary()["mean"]) / weighed.summary()["sd"]
    assert gaps.abs().max() < 0.2


def test_a_skill_with_many_levels_goes_to_nuts_at_once():
    log = kt.simulate(students=60, skills=2, seed=1)
    items = np.random.default_rng(0).integers(np.where(log.codes("skill") == 0, 2, 20)).astype(str)
    fit = kt.fit(log.with_columns(kind=items), kt.BKT(varies={"guess": "kind"}), method="importance")
    assert fit.diagnostics["by_nuts"].to_numpy().tolist() == [0, 1]
    assert fit.summary()[ENDS].notna().all(axis=None)


def test_it_is_an_ordinary_fit(small_log, weighed, tmp_path):
    weighed.save(tmp_path / "fit.nc")
    loaded = kt.load(tmp_path / "fit.nc")
    assert loaded.trace(small_log).equals(weighed.trace(small_log))
    kt.write_report(loaded, tmp_path / "report.html")
    assert "importance sampling failed its checks: 0" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert kt.compare(small_log, "bkt", method="importance", folds=2).loo["elpd"].notna().all()
    with pytest.raises(kt.DataError, match="Choose from: 'nuts', 'map', 'svi'"):
        kt.fit(small_log, kt.BKT(pooled=True), method="importance")
