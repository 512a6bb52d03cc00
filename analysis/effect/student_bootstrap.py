"""Draws of a pooled model's coefficients in which students, and not answers, are the independent units.

A posterior takes the model at its word that a student's skills are unrelated, and so is too sure of any difference
between groups of students. Here each draw resamples the students, redraws the prior's centre from the prior, and takes
one Newton step from the mode (Newton, Polson and Xu, 2021). Where the model is true, that is Laplace's approximation.
Where it is not, the draws widen as a cluster-robust interval does.
"""

from typing import NamedTuple

import numpy as np

from knowtrace.analysis.bootstrap import resample_students
from knowtrace.inference.methods.laplace import Gaussian
from knowtrace.inference.parallel.threads import check_stop
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.runtime.compilation import Floats, Ints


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
    sequences = likelihood.sequences
    predictor = likelihood.predictor
    plan, root_of_sequence = sequences.plan(sequences.correct)
    whole_log = likelihood.block(0, sequences.n_skills)

    def changes(extra_copies: Ints) -> Floats:
        """Of the gradient at the mode, and then of the totals, with so many more copies of each student."""
        check_stop()
        roots = plan.roots.copy()
        roots[:, 1] = np.bincount(root_of_sequence, extra_copies[sequences.sequence_student])
        roots.flags.writeable = False
        _, gradient = whole_log._replace(plan=plan._replace(roots=roots)).evaluate(mode.centre)
        return np.append(gradient, extra_copies @ by_student)

    def of_resamples(times_drawn: Ints) -> Floats:
        return np.array([changes(resample - 1) for resample in times_drawn.T])

    from_students = resample_students(of_resamples, sequences.n_students, draws, seed, label)
    rng = np.random.default_rng([seed, draws, 1])
    from_students *= np.sqrt(fewest_students / rng.chisquare(fewest_students - 1, (draws, 1)))
    gradients, totals = np.split(from_students, [predictor.size], axis=1)
    gradients += rng.normal(size=gradients.shape) / predictor.prior_sds(mode.log_spreads)
    return mode.centre + gradients @ mode.factor @ mode.factor.T, totals
