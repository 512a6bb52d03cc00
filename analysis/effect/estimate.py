"""`effect`: how far does a rate differ between the arms of an experiment?"""

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.analysis.ability import in_bands, score_elsewhere
from knowtrace.analysis.effect.arms import Arms
from knowtrace.analysis.effect.result import Effect
from knowtrace.analysis.effect.student_bootstrap import Resampling, bootstrap_mode
from knowtrace.datasets.errors import require_count, require_known
from knowtrace.datasets.log import Log, require_log
from knowtrace.inference import storage
from knowtrace.inference.labelling import labels
from knowtrace.inference.methods.laplace import find_mode
from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.inference.settings import MOST_VALUES
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.model import BKT
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.linear_predictor import draw_batches
from knowtrace.models.bkt.pooled.terms import PooledTerms
from knowtrace.models.bkt.variation import Covariate
from knowtrace.models.hmm.likelihood import RATES
from knowtrace.models.runtime.compilation import Floats, Ints


def effect(
    log: Log,
    by: str,
    on: str = "learn",
    *,
    control: object = None,
    forgetting: bool = False,
    draws: int = 500,
    seed: int = 0,
    progress: bool = True,
) -> Effect:
    """Estimate how far a rate differs between each arm and the control, overall and in each skill.

    The model is pooled BKT in which every rate depends on the arm and on the student's ability, so that a change in one
    rate is not put down to another. An arm's rate is the mean over its students' abilities. The intervals take the
    student as the unit. Answers with a blank arm are left out, and counted.

    Args:
        by: The column of arms, which `read_log` keeps with `extra=`.
        on: `"initial"`, `"learn"`, `"forget"`, `"guess"` or `"slip"`.
        control: The arm that the others are compared with. By default it is the first in sorted order.
        forgetting: Let students forget, as they do in any case where `on` is `"forget"`.
        draws: The number of resamples of the students.

    >>> import knowtrace as kt
    >>> log = kt.simulate(students=600, arms={"control": {}, "hints": {"learn": 0.2}})
    >>> effect(log, by="arm", on="learn").population["lower"].gt(0).to_dict()
    {'hints': True}
    """
    require_log(log)
    require_known("rate", on, RATES)
    require_count("seed", seed, least=0)
    arms = Arms.of(log, by, control)
    ability = in_bands(score_elsewhere(arms.log))
    terms = _terms(arms, ability, forgetting or on == "forget")
    model = terms.design.model
    require_count("draws", draws, least=100, most=MOST_VALUES // terms.predictor.size)

    label = "effect" if progress else None
    likelihood = PooledLikelihood(terms.predictor, terms.design.sequences)
    mode = find_mode(likelihood, label)
    bands, band_of_row = np.unique(ability, return_inverse=True)
    band_shares, influence = _shares_in_bands(arms, band_of_row)
    resampling = Resampling(draws, int(arms.students.min()), seed, label)
    coefficients, share_changes = bootstrap_mode(likelihood, mode, influence, resampling)
    rates = _mean_rates(terms, coefficients, bands, band_shares + share_changes.reshape(draws, *band_shares.shape))

    axes = {"arm": labels(arms.names), "skill": labels(arms.log.skills)}
    posterior = xr.Dataset({"value": (("chain", "draw", *axes, "rate"), rates[None])}, {**axes, "rate": labels(RATES)})
    sizes = {
        "students": ("arm", arms.students),
        "answers": ("arm", np.bincount(arms.of_row)),
        "skill_students": (("skill", "arm"), arms.skill_students),
    }
    groups = {"posterior": posterior.sel(rate=list(model.rate_names)), "arms": xr.Dataset(sizes, axes)}
    provenance = {
        "by": by,
        "on": on,
        "forgetting": model.forgetting,
        "converged": mode.converged,
        "blank_rows": log.n_rows - arms.log.n_rows,
        "seed": seed,
        "data": log.record(),
        "versions": storage.versions(("scipy",)),
    }
    return Effect(groups, storage.as_saved(provenance))


def _covariates(arm: Ints, n_arms: int, ability: Floats) -> dict[str, Floats]:
    """A column of 0s and 1s for each arm but the control, and one of abilities within each arm."""
    indicators = {f"arm {number}": (arm == number).astype(float) for number in range(1, n_arms)}
    abilities = {f"ability in arm {number}": np.where(arm == number, ability, 0.0) for number in range(n_arms)}
    return indicators | abilities


def _terms(arms: Arms, ability: Floats, forgetting: bool) -> PooledTerms:
    covariates = _covariates(arms.of_row, len(arms.names), ability)
    slopes = [Covariate(name, shared=name.startswith("ability")) for name in covariates]
    model = BKT(forgetting, varies=dict.fromkeys(BKT(forgetting).rate_names, slopes))
    return PooledTerms.of(Design.of(model, arms.log.with_columns(**covariates)))


def _shares_in_bands(arms: Arms, band_of_row: Ints) -> tuple[Floats, Floats]:
    """(arms, bands): each arm's share of (student, skill) pairs at each ability. Then what each student adds to those.

    An arm may itself raise the scores behind ability. Averaging over its own abilities counts that as its effect.
    """
    rows = pd.DataFrame({name: arms.log.codes(name) for name in ("student", "skill")})
    pairs = rows.assign(arm=arms.of_row, band=band_of_row).drop_duplicates()
    counts = np.zeros((len(arms.log.labels("student")), len(arms.names), band_of_row.max() + 1))
    np.add.at(counts, (pairs["student"], pairs["arm"], pairs["band"]), 1)
    arm_totals = counts.sum(axis=(0, 2))[:, None]
    shares = counts.sum(axis=0) / arm_totals
    influence = (counts - shares * counts.sum(axis=2, keepdims=True)) / arm_totals
    return shares, influence.reshape(len(counts), -1)


def _mean_rates(terms: PooledTerms, coefficients: Floats, bands: Floats, band_shares: Floats) -> Floats:
    """(draws, arms, skills, 5): the rates averaged over abilities, by their (draws, arms, bands) shares."""
    _, n_arms, n_bands = band_shares.shape
    _, class_of_skill = np.unique(terms.design.class_skill, return_index=True)
    shape = (n_arms, len(class_of_skill), n_bands)
    arm, skill, band = np.indices(shape).reshape(3, -1)
    grid = terms.classes_like(class_of_skill[skill], pd.DataFrame(_covariates(arm, n_arms, bands[band])))

    def means(draws: Ints) -> Floats:
        rates = terms.predictor.rates(coefficients[draws], grid).reshape(len(draws), *shape, len(RATES))
        return np.asarray(np.einsum("dakbr,dab->dakr", rates, band_shares[draws]), np.float32)

    return np.concatenate(run_tasks(means, draw_batches(len(coefficients), len(grid))))
