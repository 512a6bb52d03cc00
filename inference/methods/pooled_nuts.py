"""NUTS for a pooled model, which has one posterior for all its skills."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from knowtrace.inference.methods.laplace import Gaussian, gaussian_of_draws
from knowtrace.inference.methods.nuts import Posteriors, sample_until_sound
from knowtrace.inference.methods.sampler_runs import sampler_of
from knowtrace.inference.methods.whitening import coordinates_of, positions_of, values_at
from knowtrace.inference.settings import Request
from knowtrace.models.bkt.pooled.coordinates import Coordinates
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.program import PooledProgram
from knowtrace.models.runtime.compilation import Floats

#: In d nearly standard Normal coordinates, a step is about so many radians over the fourth root of d.
_STEP = 1.85
#: A trajectory of so many radians gives nearly independent draws. NUTS would go on to twice that, and swing each
#: coordinate to its mirror image, which does nothing for the tails.
_ENOUGH = 2.3
_FEWEST_DOUBLINGS = 3
#: With fewer answers than this for each coordinate a posterior is far from Normal, and needs twice the trajectory.
_WELL_INFORMED = 50


@dataclass(frozen=True, eq=False)
class _PooledSpace:
    """Its values are the coefficients and then the log-spreads. Without a `program`, the target is the fused one."""

    likelihood: PooledLikelihood
    program: PooledProgram | None
    gaussian: Gaussian

    @cached_property
    def coordinates(self) -> Coordinates:
        return coordinates_of(self.likelihood, self.gaussian)

    @property
    def target(self) -> Any:
        if self.program is None:
            return self.likelihood.posterior(self.coordinates)
        return replace(self.program, coordinates=self.coordinates).anonymous()

    def values_at(self, positions: Floats) -> Floats:
        return values_at(positions, self.coordinates)

    def refitted(self, values: Floats, last: Floats) -> tuple["_PooledSpace", Floats]:
        """Chains mix slowly where the mode is far from the posterior's bulk, as it is with few students."""
        space = replace(self, gaussian=gaussian_of_draws(self.likelihood, values.reshape(-1, values.shape[-1])))
        return space, positions_of(self.values_at(last), space.coordinates)


def sample_pooled(
    likelihood: PooledLikelihood,
    program: PooledProgram | None,
    mode: Gaussian,
    reported: Callable[[Floats], Floats],
    request: Request,
) -> Posteriors:
    """The coefficients and then the log-spreads. What is `reported` of them must pass NUTS's checks."""
    size = len(mode.centre) + len(mode.log_spreads)
    rng = np.random.default_rng(request.seed)
    starts = rng.normal(size=(1, request.settings.chains, size))
    doublings = max(_FEWEST_DOUBLINGS, int(np.ceil(np.log2(1 + _ENOUGH * size**0.25 / _STEP))))
    if len(likelihood.sequences.correct) < _WELL_INFORMED * size:
        doublings += 1
    spaces = [_PooledSpace(likelihood, program, mode)]
    sample = sampler_of(request.backend)
    return sample_until_sound(sample, spaces, starts, request.settings, rng, request.label, reported, doublings)
