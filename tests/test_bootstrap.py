import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import knowtrace as kt
from knowtrace.analysis.bootstrap import ends, pairwise_gaps

pytestmark = pytest.mark.first_stack


@given(arrays(float, (9, 2, 3), elements=st.floats(-1, 1) | st.just(np.nan)))
def test_intervals_leave_out_undefined_resamples_as_pandas_does(resampled):
    expected = pd.DataFrame(resampled.reshape(9, 6)).quantile([0.025, 0.975])
    np.testing.assert_allclose(ends(resampled).reshape(2, 6), expected, atol=1e-12)


def test_a_gap_is_paired_so_noise_that_both_share_cancels():
    observed = np.array([[1.0], [3.0], [7.0]])
    shared_noise = np.random.default_rng(0).normal(size=(50, 1, 1))
    gaps = pairwise_gaps(observed, observed + shared_noise, "model", ["a", "b", "c"], ["score"]).to_dataframe().dropna()
    assert gaps.index.droplevel("metric").tolist() == [("b", "a"), ("c", "a"), ("c", "b")]
    np.testing.assert_allclose(gaps, [[2] * 3, [6] * 3, [4] * 3])


@pytest.mark.parametrize("seed", range(8))
def test_the_true_models_calibration_error_lies_inside_its_interval(seed):
    truth = kt.typical_parameters(6)
    scores = kt.audit(kt.from_parameters("bkt-st", truth), kt.simulate(truth, students=100, seed=seed)).table
    calibration = scores.loc["calibration"]
    assert calibration["lower"] < 0.9 * calibration["mean"] < calibration["upper"]
