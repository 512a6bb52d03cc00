import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import knowtrace as kt

pytestmark = pytest.mark.first_stack

MOMENTS = pd.to_datetime(["2021-03-14 09:00:00", "2021-03-14 09:01:30", "2021-03-15 09:01:30"]).as_unit("s")
GAPS = [90, 86_400]
UNIX = MOMENTS.astype("int64")


def three_answers(**columns):
    return pd.DataFrame({"student": "a", "skill": "s", "correct": [0, 1, 1], **columns})


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"timestamp": MOMENTS}, {}),
        ({"timestamp": MOMENTS.as_unit("ns").tz_localize("Europe/Paris")}, {}),
        ({"when": MOMENTS.strftime("%d/%m/%Y %H:%M:%S")}, {}),
        ({"date": MOMENTS.strftime("%Y-%m-%d"), "time": MOMENTS.strftime("%H:%M:%S")}, {}),
        ({"timestamp": UNIX}, {}),
        ({"answered_at": UNIX * 1000}, {}),
        ({"timestamp": UNIX / 86_400 + 25_569}, {}),
        ({"timestamp": MOMENTS.strftime("%Y%m%d%H%M%S")}, {}),
        ({"timestamp": UNIX - UNIX[0]}, {}),
        ({"order": [1, 2, 3], "created_at": MOMENTS}, {}),
        ({"timestamp": MOMENTS}, {"order": ""}),
        ({"t": UNIX - UNIX[0]}, {"clock": "t"}),
    ],
)
def test_times_in_any_form_give_the_same_gaps(columns, options):
    log = kt.read_log(three_answers(**columns), **options)
    assert np.diff(log.frame["clock"]) == pytest.approx(GAPS, abs=0.01)
    assert kt.read_log(log.frame).digest() == log.digest()


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"order_id": [20_000_000, 20_000_500, 20_040_000]}, {}),
        ({"timestamp": [1, 2, 3]}, {}),
        ({"timestamp": 0}, {}),
        ({"order": [1, 2, 3], "time": [12.5, 800, 30]}, {}),
        ({"timestamp": MOMENTS}, {"clock": ""}),
    ],
)
def test_ids_positions_and_durations_are_no_times(columns, options):
    log = kt.read_log(three_answers(**columns), **options)
    assert "clock" not in log.frame
    with pytest.raises(kt.DataError, match="needs the time of each answer"):
        kt.fit(log, kt.BKT(time=True), method="map")


def test_gaps_that_can_be_read_in_two_ways_are_not_guessed():
    table = three_answers(timestamp=["01/02/2021", "01/03/2021", "01/04/2021"])
    log = kt.read_log(table)
    assert "clock" not in log.frame
    assert "dayfirst" in log.notes[0]
    assert np.diff(kt.read_log(table, dayfirst=False).frame["clock"]).tolist() == [86_400] * 2
    with pytest.raises(kt.DataError, match="dayfirst"):
        kt.read_log(table, clock="timestamp")


def test_a_broken_column_of_times_is_refused_only_if_it_was_named():
    table = three_answers(order=[1, 2, 3], timestamp=["2021-03-14", "soon", "2021-03-15"])
    assert "could not be read as times" in kt.read_log(table).notes[0]
    with pytest.raises(kt.DataError, match="soon"):
        kt.read_log(table, clock="timestamp")


@pytest.fixture(scope="module")
def log():
    return kt.simulate(students=400, skills=3, templates=0, stop_after=None, max_attempts=10, breaks=0.2)


@pytest.fixture(scope="module")
def timed(log):
    return kt.fit(log, kt.BKT(time=True), method="map")


def test_forgetting_over_a_day_and_over_a_minute_is_recovered(timed):
    tracker = timed.tracker()
    for second in range(30):
        tracker.update("expert", "skill-1", 1, clock=second)
    kept = [tracker.mastery("expert", "skill-1", clock=30 + gap).mean for gap in (60, 86_400)]
    assert kept == pytest.approx([1, 0.7], abs=0.07)


@given(st.lists(st.tuples(st.integers(0, 1), st.none() | st.integers(0, 10**6)), min_size=1, max_size=6))
def test_the_tracker_and_the_trace_agree_on_blank_and_backward_times(timed, attempts):
    answers, times = zip(*attempts, strict=True)
    table = pd.DataFrame({"student": "a", "skill": "skill-1", "correct": answers, "clock": pd.array(times, "Int64")})
    tracker = timed.tracker()
    live = []
    for correct, clock in attempts:
        live.append(tracker.predict("a", "skill-1", clock=clock))
        tracker.update("a", "skill-1", correct, clock=clock)
    predictions = timed.predict(kt.read_log(table))
    assert predictions["p_correct"].tolist() == pytest.approx(live)
    assert predictions["fallback"].tolist() == [False, *(None in times[k : k + 2] for k in range(len(times) - 1))]


def test_bkt_irt_uses_time_by_default_and_predicts_better_for_it(log, tmp_path):
    training, test = log.select(students=log.students[:250]), log.select(students=log.students[250:])
    default, without = (kt.fit(training, model, method="map") for model in ("bkt-irt", kt.BKTIRT(time=False)))
    assert (default.model.title, without.model.title) == ("bkt-irt, time", "bkt-irt")
    assert kt.score(default.predict(test))["log_loss"] < kt.score(without.predict(test))["log_loss"]
    default.save(tmp_path / "fit.nc")
    assert kt.load(tmp_path / "fit.nc").predict(test).equals(default.predict(test))


def test_a_fit_with_time_knows_a_log_with_other_times_for_another(log, timed):
    with pytest.raises(kt.DataError, match="column 'clock'"):
        timed.with_log_likelihood(kt.read_log(log.frame.assign(clock=2 * log.frame["clock"])))


def test_an_audit_does_not_blame_an_answer_for_the_break_after_it(timed):
    def after_first_answer(gap):
        log = kt.read_log(three_answers(skill="skill-1", correct=1, clock=[0, gap, gap + 60]))
        return next(timed.tracers()).follow(log, np.zeros(0, int)).after[0]

    assert after_first_answer(60) == after_first_answer(10**6)
