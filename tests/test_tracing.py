import numpy as np
import pandas as pd
import pytest
from oracles import log_of, table_of

import knowtrace as kt

BKT = {"initial": 0.4, "learn": 0.2, "guess": 0.2, "slip": 0.1}
BKT_ST = {
    "initial": 0.6,
    "learn": 0.3,
    "guess[different]": 0.19,
    "guess[same]": 0.33,
    "slip[different]": 0.29,
    "slip[same]": 0.15,
}
COLUMNS = ["mastery_before", "p_correct", "mastery_after"]


def log_likelihood(predictions):
    return np.log(predictions["p_correct"].where(predictions["correct"] == 1, 1 - predictions["p_correct"])).sum()


def test_bkt_exact_values():
    fit, log = kt.from_parameters("bkt", table_of(BKT)), log_of([[1, 1, 0, 1]])
    expected = [[0.4, 0.48, 0.75], [0.8, 0.76, 0.947368], [0.957895, 0.870526, 0.739837], [0.79187, 0.754309, 0.944816]]
    trace = fit.trace(log)
    np.testing.assert_allclose(trace[COLUMNS], expected, atol=1e-6)
    assert trace["mastery_next"].iloc[-1] == pytest.approx(0.955853, abs=1e-6)
    assert log_likelihood(fit.predict(log)) == pytest.approx(-3.334637, abs=1e-6)
    assert trace.filter(regex="_lower|_upper").isna().all().all()


def test_bkt_st_exact_values():
    fit, log = kt.from_parameters("bkt-st", table_of(BKT_ST)), log_of([[0, 1, 1, 1, 0]], templates="AABBA")
    expected = [
        [0.6, 0.502, 0.349398],
        [0.544578, 0.613181, 0.754902],
        [0.828432, 0.620784, 0.947489],
        [0.963242, 0.830886, 0.985401],
        [0.989781, 0.704686, 0.97197],
    ]
    trace = fit.trace(log)
    np.testing.assert_allclose(trace[COLUMNS], expected, atol=1e-6)
    assert trace["mastery_next"].iloc[-1] == pytest.approx(0.980379, abs=1e-6)
    assert log_likelihood(fit.predict(log)) == pytest.approx(-3.068001, abs=1e-6)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 3, 1, 0]])
def test_auc_counts_ties_as_half(order):
    predictions = pd.DataFrame({"correct": [0, 0, 1, 1], "p_correct": [0.2, 0.5, 0.5, 0.8]})
    assert kt.score(predictions.iloc[order])["auc"] == 0.875


def test_a_response_with_two_skills_is_predicted_once_before_either_is_updated():
    fit = kt.from_parameters("bkt", pd.concat([table_of(BKT, "a"), table_of(BKT | {"initial": 0.8}, "b")]))
    log = kt.read_log(pd.DataFrame({"student": "s", "skill": ["a~~b", "a"], "correct": [1, 1]}))
    np.testing.assert_allclose(fit.predict(log)["p_correct"], [(0.48 + 0.76) / 2, 0.76])
    assert len(fit.trace(log)) == 3


def test_an_unseen_skill_gets_marked_population_values():
    fit = kt.from_parameters("bkt", pd.concat([table_of(BKT, "a"), table_of(BKT | {"initial": 0.8}, "b")]))
    log = kt.read_log(pd.DataFrame({"student": "s", "skill": ["new", "a"], "correct": 1}))
    predictions = fit.predict(log)
    np.testing.assert_allclose(predictions["p_correct"], [0.6 * 0.9 + 0.4 * 0.2, 0.48])
    assert predictions["fallback"].tolist() == [True, False]


def test_flipping_an_answer_moves_no_prediction_up_to_it(small_posterior):
    answers = np.random.default_rng(0).integers(2, size=12)
    flipped = np.where(np.arange(12) == 6, 1 - answers, answers)
    one, other = (
        small_posterior.predict(log_of([own], "skill-1", "aabbabbbaaba"))["p_correct"].to_numpy()
        for own in (answers, flipped)
    )
    np.testing.assert_array_equal(one[:7], other[:7])
    assert one[7] != other[7]


def test_intervals_are_quantiles_over_the_draws(small_posterior):
    first = small_posterior.trace(log_of([[1]], "skill-2", "a"), draws=4000).iloc[0]
    initial = small_posterior.posterior["initial"].sel(skill="skill-2")
    expected = [initial.mean(), *initial.quantile([0.025, 0.975])]
    np.testing.assert_allclose(first.filter(like="mastery_before").astype(float), expected, atol=2e-3)


def test_predictions_keep_a_shuffled_frames_index(small_log):
    table = small_log.frame[["student", "skill", "correct"]].assign(order=np.arange(len(small_log.frame)))
    fit = kt.fit(small_log, method="em")
    shuffled = fit.predict(kt.read_log(table.sample(frac=1, random_state=0)))
    pd.testing.assert_series_equal(shuffled["p_correct"].sort_index(), fit.predict(small_log)["p_correct"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (table_of(BKT | {"slip": 1.5}), "slip of skill 'add' must be a probability"),
        (table_of(BKT).iloc[:3], "lacks the slip"),
        (table_of(BKT).iloc[[0, 0, 1, 2, 3]], "initial of skill 'add' twice"),
        (table_of(BKT | {"prior": 0.1}), "no bkt parameter 'prior'"),
    ],
)
def test_bad_parameter_tables(table, message):
    with pytest.raises(kt.DataError, match=message):
        kt.from_parameters("bkt", table)
