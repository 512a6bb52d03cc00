import re

import numpy as np
import pandas as pd
import pytest
from oracles import table_of

import knowtrace as kt
from knowtrace.analysis import plots
from knowtrace.analysis.shifts import mean_shifts


@pytest.fixture
def page_of(tmp_path):
    def write(fits):
        kt.write_report(fits, tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def test_the_page_states_the_posterior_shift_and_needs_no_other_file(page_of, small_posterior):
    slip = small_posterior.posterior["slip"].to_numpy()
    shift = (slip[..., 1] - slip[..., 0]).mean(axis=-1)
    lower, upper = np.quantile(shift, [0.025, 0.975])
    page = page_of(small_posterior)
    assert f"a shift of {shift.mean():+.3f} (95% interval {lower:+.3f} to {upper:+.3f})" in page
    assert page.count("<svg") == 2
    assert not re.search(r'(src|href)="[^#]', page)


def test_a_point_fit_has_no_interval_on_its_shift(small_log):
    assert mean_shifts(kt.fit(small_log, "bkt-st", method="map"))[["lower", "upper"]].isna().all().all()


def test_the_scatter_puts_same_above_different(small_posterior):
    points = plots.same_against_different(small_posterior.summary()).axes[0].lines[-1].get_xydata()
    np.testing.assert_allclose(points, small_posterior.posterior["guess"].mean(["chain", "draw"]))


@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text(page_of, small_log):
    table = small_log.frame[["student", "skill", "correct", "template"]].copy()
    table["skill"] = table["skill"].cat.rename_categories(["<script>x</script>", r"$\frac{$ 5", "分数 {{ 1 }}"])
    page = page_of(kt.fit(kt.read_log(table), "bkt-st", method="em"))
    assert "<script" not in page
    for shown in ("&lt;script&gt;x&lt;/script&gt;", r"$\frac{$ 5", "分数 {{ 1 }}"):
        assert f">{shown}</text>" in page
        assert f"<bdi>{shown}</bdi>" in page


@pytest.mark.parametrize(
    ("templates", "model", "sentence"),
    [(0, "bkt", "has no templates"), (1, "bkt-st", "No skill can show it"), (3, "bkt", "BKT-ST was not fitted")],
)
def test_a_log_that_cannot_show_a_shift_says_why(page_of, templates, model, sentence):
    assert sentence in page_of(kt.fit(kt.simulate(students=30, skills=2, templates=templates), model, method="em"))


def test_many_given_skills_are_all_in_the_table(page_of):
    values = {"initial": 0.4, "learn": 0.2, "guess": 0.2, "slip": 0.1}
    page = page_of(kt.from_parameters("bkt", pd.concat(table_of(values, f"k{k}") for k in range(160))))
    assert len(re.findall(r"<bdi>k\d+</bdi>", page)) == 160
