"""Draws of a pooled model's coefficients in which students, and not answers, are the independent units.

A posterior takes the model at its word that a student's skills are unrelated, and so is too sure of any difference
between groups of students. Here each draw resamples the students, redraws the prior's centre from the prior, and climbs
to the new mode (Newton, Polson and Xu, 2021). Where the model is true and the posterior Gaussian, those are draws from
it. Where the model is not true, they widen as a cluster-robust interval does.

A single Newton step for each draw would be quicker, but on real logs with many small skills it is far too sure.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from knowtrace.inference.methods.laplace import Gaussian, climb
from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.runtime.compilation import Floats


class Resampling(NamedTuple):
    """The draws have the tails of Student's t, for the `fewest_students` in any group that is compared."""

    draws: int
    fewest_students: int
    seed: int
    label: str | None


def bootstrap_mode(
    likelihood: PooledLikelihood, mode: Gaussian, by_student: Floats, resampling: Resampling
) -> tuple[Floats, Floats]:
    """(draws, coefficients); and in the same draws, the change in the totals of (students, some) other figures."""
    draws, fewest_students, seed, label = resampling
    predictor = likelihood.predictor
    prior_sds = predictor.prior_sds(mode.log_spreads)
    n_students = likelihood.sequences.n_students

    def changes(draw: int) -> Floats:
        """Of the coefficients, and then of the totals."""
        rng = np.random.default_rng([seed, draw])
        times_drawn = np.bincount(rng.integers(n_students, size=n_students), minlength=n_students)
        evaluate = partial(likelihood.evaluate, pieces=likelihood.resampled(times_drawn))
        prior_means = rng.normal(predictor.prior_means, prior_sds)
        stride = climb(evaluate, prior_means, prior_sds**-2, mode.centre, mode.factor)
        widening = np.sqrt(fewest_students / rng.chisquare(fewest_students - 1))
        return np.asarray(widening * np.append(mode.factor @ stride, (times_drawn - 1) @ by_student))

    with threadpool_limits(1, "blas"):
        by_draw = np.array(run_tasks(changes, range(draws), label, "draw"))
    return mode.centre + by_draw[:, : predictor.size], by_draw[:, predictor.size :]
