import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import knowtrace as kt
from knowtrace.cli import main
from knowtrace.inference.methods.laplace import find_mode
from knowtrace.inference.methods.ridges import find_ridges
from knowtrace.inference.methods.whitening import coordinates_of, positions_of, values_at
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.terms import PooledTerms

pytestmark = pytest.mark.first_stack

MODEL = kt.BKT(varies={"slip": kt.By("student", shared=True)})
CARELESSNESS = np.random.default_rng(0).normal(0, 0.8, 60)


def careless_table(carelessness, prefix="pupil", skills=5, length=8):
    rng, rows = np.random.default_rng(1), []
    for student, effect in enumerate(carelessness):
        slip = expit(-1.5 + effect)
        for skill in range(skills):
            known = rng.random() < 0.6
            for _ in range(length):
                rows.append((f"{prefix}-{student:02}", skill, rng.random() < (1 - slip) * (1 if known else 0.25)))
                known = known or rng.random() < 0.3
    return pd.DataFrame(rows, columns=["student", "skill", "correct"])


@pytest.fixture(scope="module")
def log():
    return kt.read_log(careless_table(CARELESSNESS))


@pytest.fixture(scope="module")
def posterior(log):
    return kt.fit(log, MODEL, chains=2, draws=600, retries=0)


def students_rows(fit):
    return fit.summary().query("skill == ''")


@pytest.mark.parametrize("method", ["map", "svi", "nuts"])
def test_each_student_has_one_effect_and_it_is_recovered(log, posterior, method):
    fit = posterior if method == "nuts" else kt.fit(log, MODEL, method=method)
    rows = students_rows(fit)
    assert rows["parameter"].tolist() == [f"slip[student={student}]" for student in log.students]
    assert np.corrcoef(rows["mean"], CARELESSNESS)[0, 1] > 0.75
    assert fit.population()["mean"]["slip[student]", "sd"] == pytest.approx(CARELESSNESS.std(), abs=0.2)
    if method != "map":
        assert ((rows["lower"] < CARELESSNESS) & (rows["upper"] > CARELESSNESS)).mean() > 0.85
    assert "" not in [skill for skills in fit.flagged().values() for skill in skills]


def test_a_ridge_has_the_width_of_the_dense_curvature(log):
    """Two schools' effects can rise while every skill's slip falls."""
    schools = log.with_columns(school=log.codes("student") % 2)
    terms = PooledTerms.of(Design.of(kt.BKT(varies={"slip": kt.By("school", shared=True)}), schools))
    likelihood = PooledLikelihood(terms.predictor, terms.design.sequences)
    mode = find_mode(likelihood, None)
    evaluate = likelihood.evaluate
    steps = 1e-5 * np.eye(len(mode.centre))
    curvature = np.array([evaluate(mode.centre - step)[1] - evaluate(mode.centre + step)[1] for step in steps]) / 2e-5
    curvature += np.diag(terms.predictor.prior_sds(mode.log_spreads) ** -2)
    widest = np.linalg.eigvalsh(mode.factor.T @ curvature @ mode.factor)[0] ** -0.5
    assert widest > 2
    assert find_ridges(likelihood, mode)[1].max() == pytest.approx(widest, rel=0.05)


def test_a_chain_goes_on_from_the_same_values_in_new_coordinates(log):
    terms = PooledTerms.of(Design.of(MODEL, log))
    likelihood = PooledLikelihood(terms.predictor, terms.design.sequences)
    coordinates = coordinates_of(likelihood, find_mode(likelihood, None))
    assert len(coordinates.ridges.entries)
    positions = np.random.default_rng(0).normal(size=(3, len(coordinates.centre)))
    np.testing.assert_allclose(positions_of(values_at(positions, coordinates), coordinates), positions, atol=1e-6)


def test_a_known_student_has_their_own_slip_and_a_new_one_the_populations(log, posterior):
    worst = log.students[CARELESSNESS.argmax()]
    table = pd.DataFrame({"student": [worst, "newcomer"], "skill": 0, "correct": 1})
    known, new = (row for _, row in posterior.trace(kt.read_log(table)).iterrows())
    assert (known["fallback"], new["fallback"]) == (False, True)
    everyone = posterior.trace(log).query("skill == '0' and attempt == 1")["p_correct"]
    assert known["p_correct"] < everyone.quantile(0.1)
    assert new["p_correct"] == pytest.approx(everyone.mean(), abs=0.02)
    assert new["p_correct_lower"] < everyone.quantile(0.1) < everyone.quantile(0.9) < new["p_correct_upper"]
    tracker = posterior.tracker(draws=1000)
    assert [tracker.predict(student, 0) for student in table["student"]] == pytest.approx(
        [known["p_correct"], new["p_correct"]]
    )


@pytest.mark.parametrize("column", ["student", "email"])
def test_a_file_has_ids_only_on_request(tmp_path, column):
    table = careless_table(CARELESSNESS[:20])
    log = kt.read_log(table.assign(email=table["student"] + "@school"), extra=["email"])
    fit = kt.fit(log, kt.BKT(varies={"slip": kt.By(column, shared=True)}), method="map")
    fit.save(tmp_path / "plain.nc")
    fit.save(tmp_path / "ids.nc", student_ids=True)
    kt.write_report(fit, tmp_path / "report.html")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"pupil" in path.read_bytes()] == ["ids.nc"]
    plain, with_ids = (kt.load(tmp_path / name) for name in ("plain.nc", "ids.nc"))
    assert "pupil" not in str(plain.summary().to_dict())
    assert plain.predict(log).equals(fit.predict(log))
    some = log.select(students=log.students[5:])
    assert with_ids.predict(some).equals(fit.predict(some))
    assert plain.predict(some)["fallback"].all()


def test_the_command_writes_no_id_unless_asked(tmp_path):
    careless_table(CARELESSNESS[:20]).to_csv(tmp_path / "log.csv", index=False)
    command = ["fit", str(tmp_path / "log.csv"), "--method", "map", "--vary", "slip=student:shared", "--no-report"]
    for name, flags in {"plain": [], "ids": ["--student-ids"]}.items():
        assert main([*command, *flags, "--out", str(tmp_path / name)]) == 0
        assert {b"pupil" in path.read_bytes() for path in (tmp_path / name).glob("bkt.*")} == {bool(flags)}


def test_leaving_one_student_out_is_not_tried_with_their_own_effect(log, posterior):
    assert kt.compare(log, [MODEL], method="map", folds=2, posteriors=[posterior]).loo.empty


def test_a_shared_slope_is_one_number_for_all_skills(log):
    careless = log.with_columns(careless=np.round(CARELESSNESS)[log.codes("student")])
    fit = kt.fit(careless, kt.BKT(varies={"slip": kt.Covariate("careless", shared=True)}), method="map")
    slopes = fit.summary().query("parameter == 'slip[careless]'")["mean"]
    assert (len(slopes), slopes.nunique()) == (5, 1)
    assert slopes.iloc[0] == pytest.approx(0.9, abs=0.25)
