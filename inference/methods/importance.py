"""Each skill's posterior by importance sampling from `proposals.py`, and by NUTS where that fails its checks.

The weights are Pareto-smoothed (Vehtari et al., 2024). Draws are then resampled by them, so that they count equally.
"""

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtr, softmax

from knowtrace.inference.methods.convergence import MAX_PARETO_K
from knowtrace.inference.methods.estimate import Estimate
from knowtrace.inference.methods.mode_search import sampler_modes
from knowtrace.inference.methods.proposals import MOST_PARAMETERS, adapted, parts_of, weighted_draws
from knowtrace.inference.methods.sampler_runs import spaced
from knowtrace.inference.methods.skill_nuts import sample_skills
from knowtrace.inference.parallel.checkpoints import Arrays
from knowtrace.inference.parallel.tasks import joined, run_parts
from knowtrace.inference.settings import Nuts, Request
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.unpooled.batches import SkillBatch
from knowtrace.models.runtime.compilation import Floats, Ints

MIN_ESS = 400
#: So many draws are weighed for each one that is kept, and never fewer than these in all.
_OVERSAMPLING = 2
_FEWEST_WEIGHED = 1500
#: A proposal is fitted again to its draws, at most so often, until they pass and are worth this share of those kept.
_MOST_TRIES = 4
_GOOD_SHARE = 0.5


def importance_sample(design: Design, batch: SkillBatch, request: Request) -> Estimate:
    n_draws = request.settings.draws
    modes = sampler_modes(batch, request.seed, request.label)
    if batch.n_parameters <= MOST_PARAMETERS:
        parts = [(*part, n_draws) for part in parts_of(batch, modes, request.seed)]
        results = joined(run_parts(_resampled, parts, request.label, "skill", [len(part[0]) for part in parts]))
    else:
        results = {name: np.full(len(batch), np.nan) for name in ("pareto_k", "ess")}
        results["values"] = np.empty((len(batch), n_draws, batch.n_parameters))
    values = results.pop("values")

    by_nuts = ~((results["pareto_k"] <= MAX_PARETO_K) & (results["ess"] >= MIN_ESS))
    failed = np.zeros(len(batch), dtype=bool)
    if by_nuts.any():
        settings = Nuts(draws=max(Nuts.draws, -(-n_draws // Nuts.chains)))
        skills = batch[np.flatnonzero(by_nuts)]
        sampled = sample_skills(design, skills, request._replace(method="nuts", backend="fused", settings=settings))
        all_draws = sampled.values.reshape(len(skills), -1, batch.n_parameters)
        values[by_nuts] = all_draws[:, spaced(all_draws.shape[1], n_draws)]
        failed[by_nuts] = sampled.failures["sampling"]
        results["ess"][by_nuts] = np.fmin.reduce(sampled.checks["ess_bulk"], axis=1, initial=n_draws)
    return Estimate(values[:, None], modes.binds, {"sampling": failed}, results | {"by_nuts": by_nuts.astype(np.int8)})


def _resampled(batch: SkillBatch, modes: Floats, seed: int, n_draws: int) -> Arrays:
    by_skill = [
        _of_skill(batch[k : k + 1], modes[k], n_draws, np.random.default_rng([seed, number]))
        for k, number in enumerate(batch.skills)
    ]
    probits, pareto_k, ess = map(np.array, zip(*by_skill, strict=True))
    return {"values": batch.values(ndtr(probits)), "pareto_k": pareto_k, "ess": ess}


def _of_skill(skill: SkillBatch, modes: Floats, n_draws: int, rng: np.random.Generator) -> tuple[Floats, float, float]:
    """(draws, parameters) probits, their Pareto k, and their effective number, given that some are repeated."""
    mixture = adapted(skill, modes, rng)
    for _ in range(_MOST_TRIES):
        sample = weighted_draws(skill, mixture, max(_OVERSAMPLING * n_draws, _FEWEST_WEIGHED), rng)
        log_weights, pareto_k = array_stats.psislw(-sample.log_weights)
        chosen = _systematic(softmax(log_weights), n_draws, rng)
        ess = n_draws**2 / (np.bincount(chosen) ** 2).sum()
        if pareto_k <= MAX_PARETO_K and ess >= max(MIN_ESS, _GOOD_SHARE * n_draws):
            break
        mixture = mixture.updated(sample)
    return sample.points.T[chosen], float(pareto_k), float(ess)


def _systematic(weights: Floats, n_draws: int, rng: np.random.Generator) -> Ints:
    """Each position as often as its weight deserves, rounded up or down, and in a random order."""
    marks = (np.arange(n_draws) + rng.random()) / n_draws
    return rng.permutation(np.searchsorted(weights.cumsum()[:-1], marks))
