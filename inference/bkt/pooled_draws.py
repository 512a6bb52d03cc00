"""A pooled model's coefficients and spreads, by `map`, `svi` or `nuts`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from knowtrace.inference.labelling import labels
from knowtrace.inference.methods.laplace import find_mode
from knowtrace.inference.methods.pooled_nuts import sample_pooled
from knowtrace.inference.methods.whitening import coordinates_of, values_at
from knowtrace.inference.settings import Request, require_room
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.linear_predictor import LinearPredictor
from knowtrace.models.bkt.pooled.program import PooledProgram
from knowtrace.models.runtime.compilation import Floats


class PooledDraws(NamedTuple):
    """Arrays are (chains, draws, ...), and a mode is one chain of one draw.

    Attributes:
        sound: Whether the search converged, or what is reported passed NUTS's checks.
        checks: After NUTS, the worst `r_hat` and `ess_bulk` of that, and the `divergences` and `retries`.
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
    reported: Callable[[Floats], Floats] | None = None,
) -> PooledDraws:
    """A library's back end samples `program`, by default one that is made from the likelihood's terms.

    NUTS's checks are of what is `reported` of the (chains, draws, coefficients). By default they are of the
    population's means and spreads.
    """
    predictor = likelihood.predictor
    settings = request.settings
    require_room(settings, predictor.size)
    mode = find_mode(likelihood, request.label)
    if request.method == "map":
        return PooledDraws(predictor, mode.centre[None, None], mode.log_spreads[None, None], mode.converged, {}, {})
    if request.method == "svi":
        from knowtrace.inference.methods.svi import approximate_pooled

        coordinates = coordinates_of(likelihood, mode)
        target = likelihood.posterior(coordinates)
        positions = approximate_pooled(target, len(coordinates.centre), settings, request.seed, request.label)
        coefficients, log_spreads = np.split(values_at(positions, coordinates)[None], [predictor.size], axis=-1)
        return PooledDraws(predictor, coefficients, log_spreads, mode.converged, {}, {})

    if request.backend != "fused":
        program = program or PooledProgram.of_likelihood(likelihood)

    def checked(values: Floats) -> Floats:
        if reported is not None:
            return reported(values[..., : predictor.size])
        return np.delete(values, slice(len(predictor.centred), predictor.size), axis=-1)

    sampled = sample_pooled(likelihood, program, mode, checked, request)
    checks = {name: (np.min if name == "ess_bulk" else np.max)(values) for name, values in sampled.checks.items()}
    statistics = {name: values[0] for name, values in sampled.statistics.items()}
    coefficients, log_spreads = np.split(sampled.values[0], [predictor.size], axis=-1)
    return PooledDraws(predictor, coefficients, log_spreads, not sampled.failed[0], checks, statistics)
