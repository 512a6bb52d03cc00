"""A pooled model's coefficients and spreads, by `map`, `svi` or `nuts`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from knowtrace.inference.labelling import labels
from knowtrace.inference.methods.laplace import find_mode
from knowtrace.inference.methods.nuts import sample_with_retries
from knowtrace.inference.methods.sampler_runs import sampler_of
from knowtrace.inference.methods.whitening import Coordinates
from knowtrace.inference.settings import Request, require_room
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.linear_predictor import LinearPredictor, Term
from knowtrace.models.bkt.pooled.program import PooledProgram
from knowtrace.models.runtime.compilation import Floats


class PooledDraws(NamedTuple):
    """Arrays are (chains, draws, ...), and a mode is one chain of one draw.

    Attributes:
        sound: Whether the search converged, or the population's means and spreads passed NUTS's checks.
        checks: After NUTS, the worst `r_hat` and `ess_bulk` of those, and the `divergences` and `retries`.
    """

    predictor: LinearPredictor
    coefficients: Floats
    log_spreads: Floats
    sound: bool
    checks: dict[str, Any]
    statistics: dict[str, Any]

    def population(self) -> xr.Dataset:
        """Each term's `population_mean` and `population_sd`, on the logit scale."""
        dims = ("chain", "draw", "term")
        centred = [term.label for term in self.predictor.centred]
        means = xr.DataArray(self.coefficients[..., : len(centred)], {"term": centred}, dims)
        sds = xr.DataArray(np.exp(self.log_spreads), {"term": [term.label for term in self.predictor.varying]}, dims)
        terms = labels(term.label for term in self.predictor.terms)
        group = xr.Dataset({"population_mean": means.reindex(term=terms), "population_sd": sds.reindex(term=terms)})
        return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in ("chain", "draw")})


def draw_pooled(
    likelihood: PooledLikelihood,
    request: Request,
    program: PooledProgram | None = None,
    reported: Callable[[Term], bool] = lambda term: True,
) -> PooledDraws:
    """A library's back end samples `program`, by default one that is made from the likelihood's terms.

    NUTS's checks are of the means and spreads of the `reported` terms.
    """
    predictor = likelihood.predictor
    settings = request.settings
    require_room(settings, predictor.size)
    mode = find_mode(likelihood, request.label)
    if request.method == "map":
        return PooledDraws(predictor, mode.centre[None, None], mode.log_spreads[None, None], mode.converged, {}, {})
    is_fused = request.method == "svi" or request.backend == "fused"
    coordinates = Coordinates.of(likelihood, mode, rounded=is_fused)
    n_spreads = len(predictor.varying)

    def spreads_first(positions: Floats, which: Any = None) -> Floats:
        return np.roll(coordinates.values_at(positions)[..., : predictor.size + n_spreads], n_spreads, axis=-1)

    if request.method == "svi":
        from knowtrace.inference.methods.svi import approximate_pooled

        fused = coordinates.target(likelihood)
        positions = approximate_pooled(fused, len(coordinates.table), settings, request.seed, request.label)
        log_spreads, coefficients = np.split(spreads_first(positions)[None], [n_spreads], axis=-1)
        return PooledDraws(predictor, coefficients, log_spreads, mode.converged, {}, {})

    if is_fused:
        target: Any = coordinates.target(likelihood)
    else:
        target = coordinates.given_to(program or PooledProgram.of_likelihood(likelihood)).anonymous()
    rng = np.random.default_rng(request.seed)
    starts = rng.normal(size=(1, settings.chains, len(coordinates.table)))
    checked = np.flatnonzero([reported(term) for term in (*predictor.varying, *predictor.centred)])
    sample = sampler_of(request.backend)
    sampled = sample_with_retries(sample, [target], starts, spreads_first, settings, rng, request.label, checked)
    checks = {name: (np.min if name == "ess_bulk" else np.max)(values) for name, values in sampled.checks.items()}
    statistics = {name: values[0] for name, values in sampled.statistics.items()}
    log_spreads, coefficients = np.split(sampled.values[0], [n_spreads], axis=-1)
    return PooledDraws(predictor, coefficients, log_spreads, not sampled.failed[0], checks, statistics)
