"""Time order is found, kept or asked about, and never lost in silence."""

import numpy as np
import pandas as pd
import pytest

import knowtrace as kt

DAYS = ["2021-03-03 09:00", "2021-03-02 09:00", "2021-03-01 09:00"]


def backwards(**columns):
    """One student's answers 0, 1 and 1, with the last first."""
    return pd.DataFrame({"student": "u", "skill": "add", "correct": [1, 1, 0], **columns})


def answers(log):
    return log.frame["correct"].tolist()


def test_the_column_of_responses_still_gives_the_order(read):
    log = read("user_id,order_id,skill_name,correct\nu,30,a,1\nu,30,a,1\nu,20,a,1\nu,10,a,0\n", response="order_id")
    assert (answers(log), log.dropped) == ([0, 1, 1], {"duplicate": 1})


@pytest.mark.parametrize(
    "columns",
    [
        {"Quiz Time": DAYS},
        {"DateAnswered": ["March 3rd, 2021", "2 Mar 2021", "01-Mar-21"]},
        {"time": [5, 9, 7], "date": DAYS},
        {"time_done": [1_400_000_300_000_000, 1_400_000_200_000_000, 1_400_000_100_000_000]},
        {"ts": [1_400_000_300, 1_400_000_200, 1_400_000_100]},
        {"Quiz Time": [44_258.375, 44_257.375, 44_256.375], "response_time": [40_000, 41_000, 42_000]},
        {"Date": [44_258.5, 44_258.25, 44_257.75]},
        {"Date": ["13/03/2021"] * 3, "Time": ["1:05 PM", "11:00 AM", "9:30 AM"]},
        {"date": ["2021-03-01"] * 3, "submitted": ["2021-03-01 11:00", "2021-03-01 10:00", "2021-03-01 09:00"]},
        {"enrolled": ["01/02/2020"] * 3, "opened": DAYS, "closed": [day.replace(":00", ":05") for day in DAYS]},
        {"due_date": DAYS[::-1], "answered": DAYS},
        {"graded": DAYS[::-1], "date": DAYS},
    ],
)
def test_dates_give_the_order_whatever_their_header(read, columns):
    table = backwards(**columns)
    assert answers(kt.read_log(table)) == answers(read(table.to_csv(index=False))) == [0, 1, 1]
    assert answers(kt.read_log(table, order="")) == [1, 1, 0]


def test_an_index_of_dates_gives_the_order():
    assert answers(kt.read_log(backwards().set_axis(pd.to_datetime(DAYS)))) == [0, 1, 1]


def test_date_columns_that_disagree_are_named():
    with pytest.raises(kt.DataError, match="'answered', 'graded' hold dates"):
        kt.read_log(backwards(answered=DAYS, graded=DAYS[::-1]))


def test_an_unusual_column_with_blanks_costs_no_rows_where_the_file_is_in_its_order():
    assert kt.read_log(backwards(seen=[DAYS[2], None, DAYS[0]])).dropped == {}
    assert kt.read_log(backwards(seen=[DAYS[0], None, DAYS[2]])).dropped == {"blank order": 1}


def test_files_of_one_log_must_share_their_dates():
    with pytest.raises(kt.DataError, match="only some of them have the columns 'answered'"):
        kt.read_log([backwards(answered=DAYS), backwards()])


def test_a_shuffled_log_is_put_back(small_log):
    table = small_log.frame[["student", "skill", "template", "correct"]]
    table["DateAnswered"] = pd.date_range("2021-01-01", periods=len(table), freq="h").strftime("%d/%m/%Y %H:%M")
    assert kt.read_log(table.sample(frac=1, random_state=0), clock="").digest() == small_log.digest()


@pytest.mark.parametrize(
    "times",
    [
        ["2/1/2021 0:05", "2/1/2021 0:03", "2/1/2021 0:01"],
        ["3/2/2021", "2/2/2021", "1/2/2021"],
        ["3,200", "2,200", "1,200"],
    ],
)
def test_nothing_is_asked_where_both_readings_give_one_order(times):
    assert answers(kt.read_log(backwards(timestamp=times))) == [0, 1, 1]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("2024/11/13 1:30:00 PM GMT+2", "2024/11/13 1:10:00 PM GMT+1"),
        ("2024-11-13 13:30 UTC-3", "2024-11-13 13:10 UTC-4"),
        ("13/11/2024 13:30 GMT+5:30", "13/11/2024 13:10 GMT+05:00"),
        ("Wed Nov 13 2024 13:30:00 GMT+0200 (Eastern European Time)", "Wed Nov 13 2024 13:10:00 GMT+0100 (CET)"),
        ("2024-11-03 01:30:00 EDT", "2024-11-03 01:10:00 EST"),
        ("2024-11-03 01:10:00 IST", "2024-11-03 01:30:00 IST"),
    ],
)
def test_time_zones_have_their_usual_sign(earlier, later):
    table = pd.DataFrame({"student": "u", "skill": "x", "correct": [0, 1], "timestamp": [later, earlier]})
    assert answers(kt.read_log(table)) == answers(kt.read_log(table[::-1])) == [1, 0]


def test_tied_times_follow_a_file_that_has_the_newest_first_and_are_warned_of_in_a_shuffled_one():
    flips = np.random.default_rng(0).integers(2, size=40)
    table = pd.DataFrame({"student": "u", "skill": "x", "correct": flips, "timestamp": np.arange(40) // 4})
    newest_first = kt.read_log(table[::-1])
    assert (answers(newest_first), newest_first.warnings) == (flips.tolist(), ())
    assert "75% of them have the same time" in kt.read_log(table.sample(frac=1, random_state=0)).warnings[0]


def test_a_count_of_tries_is_not_taken_for_the_order():
    assert answers(kt.read_log(backwards(attempt=[2, 1, 1]))) == [1, 1, 0]
