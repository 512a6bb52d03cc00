"""One update of a network's weights: NumPyro's SVI with Adam, and the guide that makes it MAP or variational."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from jax import Array
from numpyro.infer import SVI, Trace_ELBO

from knowtrace.models.networks.layers import Weights
from knowtrace.models.networks.model import Network
from knowtrace.models.networks.numpyro_model import minibatch_model
from knowtrace.models.networks.traversal import Batch
from knowtrace.models.numpyro_adapter import TRACING

#: The weights that are kept are a running average, over about so many updates.
_AVERAGED_UPDATES = 50
#: The sd at which every weight's variational Normal starts.
_FIRST_SD = 0.02


class OptimiserState(NamedTuple):
    """NumPyro's state, and the running average of the guide's parameters."""

    svi: Any
    average: Weights


class Optimiser(NamedTuple):
    """Two compiled functions. Both also take a batch, and the number of windows in an epoch.

    Attributes:
        start: From a random key and the first weights, to a state.
        update: From a state, to the next one and the batch's loss.
    """

    start: Callable[[Any, Weights, Batch, int], OptimiserState]
    update: Callable[[OptimiserState, Batch, int], tuple[OptimiserState, Array]]


@lru_cache(maxsize=16)
def compile_optimiser(model: Network, n_questions: int, variational: bool, learning_rate: float) -> Optimiser:
    """The seed, alpha and the number of windows are data to it, so that folds and sweeps compile once."""
    svi = SVI(
        partial(minibatch_model, model, n_questions),
        partial(guide, model, n_questions, variational),
        optax.adam(learning_rate, b2=0.99),
        Trace_ELBO(),
    )

    def start(key: Array, weights: Weights, batch: Batch, n_windows: int) -> OptimiserState:
        with TRACING:
            svi_state = svi.init(key, batch, n_windows, init_params={f"{name}_mean": weights[name] for name in weights})
        return OptimiserState(svi_state, svi.get_params(svi_state))

    def update(state: OptimiserState, batch: Batch, n_windows: int) -> tuple[OptimiserState, Array]:
        with TRACING:
            svi_state, loss = svi.update(state.svi, batch, n_windows)
        n_updates, _ = svi_state.optim_state
        # The first update replaces the random start. The average then covers about the last quarter of the updates,
        # until it reaches its full length.
        newest_share = jnp.maximum(1 / _AVERAGED_UPDATES, 4 / (n_updates + 3))
        average = optax.incremental_update(svi.get_params(svi_state), state.average, newest_share)
        return OptimiserState(svi_state, average), loss

    return Optimiser(jax.jit(start), jax.jit(update))


def guide(model: Network, n_questions: int, variational: bool, batch: Batch, n_windows: int) -> None:
    """A point for each weight, or an independent Normal. The parameters are `NAME_mean` and `NAME_sd`.

    These are the families of NumPyro's `AutoDelta` and `AutoNormal`. Those keep their start in the guide, so each seed
    would need a guide, and a compilation, of its own.
    """
    for name, shape in model.shapes(n_questions).items():
        mean = numpyro.param(f"{name}_mean", jnp.zeros(shape))
        if variational:
            sd = numpyro.param(f"{name}_sd", jnp.full(shape, _FIRST_SD), constraint=dist.constraints.positive)
            numpyro.sample(name, dist.Normal(mean, sd).to_event())
        else:
            numpyro.sample(name, dist.Delta(mean).to_event())


def with_suffix(arrays: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """The entries of one kind, such as the `mean` or the `sd` of each array of weights, under their plain names."""
    suffix = f"_{kind}"
    return {name.removesuffix(suffix): array for name, array in arrays.items() if name.endswith(suffix)}
