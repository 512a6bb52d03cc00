"""NUTS on the NumPyro models. Every chain of every skill is its own sampler, and they step side by side."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import potential_energy

from knowtrace.inference.chains import STATISTICS, Chains, Run
from knowtrace.inference.coordinates import Coordinates
from knowtrace.inference.numpyro_model import pooled_model, skill_model
from knowtrace.inference.workers import progress_bar
from knowtrace.models.problems import Problems

#: A warm-up cannot learn the correlations of more parameters than this.
_MOST_DENSE = 16


def sample_skills(problems: Problems, run: Run, label: str | None) -> Chains:
    return _sample(skill_model(problems), "shares", problems.parent.shape[1] <= _MOST_DENSE, run, label)


def sample_pooled(at: Coordinates, run: Run, label: str | None) -> Chains:
    return _sample(pooled_model(at), "position", False, run, label)


def _sample(model: Callable[[jax.Array], None], site: str, dense_mass: bool, run: Run, label: str | None) -> Chains:
    begin, transition = hmc(potential_fn_gen=lambda k: partial(potential_energy, model, (k[None],), {}))

    def start(position: jax.Array, seed: jax.Array, k: jax.Array) -> Any:
        return begin(
            {site: position[None]},
            run.warmup,
            step_size=0.1,
            dense_mass=dense_mass,
            target_accept_prob=run.target_accept,
            trajectory_length=None,
            model_args=(k,),
            rng_key=jax.random.key(seed),
        )

    def step(state: Any, k: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
        state = transition(state, model_args=(k,))
        return state, {
            "positions": state.z[site][0],
            "diverging": state.diverging,
            "lp": -state.potential_energy,
            "energy": state.energy,
            "step_size": state.adapt_state.step_size,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
        }

    lanes = run.seeds.shape
    which = np.repeat(run.which, lanes[1])
    kept = {name: np.empty((len(which), run.steps), dtype) for name, dtype in STATISTICS.items()}
    kept["positions"] = np.empty((len(which), run.steps, run.starts.shape[-1]))
    with jax.enable_x64(), progress_bar(label, run.warmup + run.steps, "step") as bar:
        state = jax.jit(jax.vmap(start))(run.starts.reshape(len(which), -1), run.seeds.ravel(), which)
        advance = jax.jit(jax.vmap(step))
        for position in range(-run.warmup, run.steps):
            state, record = jax.block_until_ready(advance(state, which))
            for name, values in record.items() if position >= 0 else ():
                kept[name][:, position] = values
            bar.update()
    kept = {name: values.reshape(*lanes, *values.shape[1:]) for name, values in kept.items()}
    return Chains(kept.pop("positions"), kept)
