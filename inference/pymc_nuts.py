"""NUTS on the PyMC models, by nutpie. A model is compiled once, and each skill or design is swapped in as data."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logit

from knowtrace.inference.chains import STATISTICS, Chains, Run
from knowtrace.inference.coordinates import Coordinates, transform
from knowtrace.inference.workers import run_tasks
from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Bools
from knowtrace.models.pymc_adapter import log_likelihood
from knowtrace.models.skills import Skills

_NUTPIE_NAMES = {"lp": "logp", "acceptance_rate": "mean_tree_accept"}
#: Compiled pooled models, by their number of coordinates.
_POOLED: dict[int, Any] = {}


def skill_model(model: BKT) -> Any:
    """One skill's `pm.Model`, whose data are `pairs`, `roots`, and the priors' `alpha` and `beta`."""
    size = (len(model.parameters),)
    with pm.Model(check_bounds=False) as built:
        pairs, roots = (pm.Data(name, np.zeros((0, 2), np.int32)) for name in ("pairs", "roots"))
        alpha, beta = (pm.Data(name, np.ones(size), shape=size) for name in ("alpha", "beta"))
        shares = pm.Uniform("shares", shape=size)
        room = model.room(shares)
        values = shares * room
        prior = (alpha - 1) * pt.log(values) + (beta - 1) * pt.log1p(-values)
        pm.Potential("prior", (prior + pt.log(room)).sum())
        pm.Potential("answers", log_likelihood(model.rates(values), pairs, roots))
    return built


def _compile(model: Any) -> Any:
    with warnings.catch_warnings():
        # PyTensor looks for a BLAS library for its C back end, which plays no part here.
        warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
        return nutpie.compile_pymc_model(model, backend="numba")


@cache
def _for_skills(structure: BKT) -> Any:
    return _compile(skill_model(structure))


def pooled_model(at: Coordinates) -> Any:
    """A pooled `pm.Model`, whose data are the fields of `at`."""
    with pm.Model(check_bounds=False) as built:
        data = Coordinates(*(pm.Data(name, value) for name, value in at._asdict().items()))
        position = pm.Flat("position", shape=at.centre.shape)
        _, log_prior, rates = transform(position, data, pt, lambda array, where, values: array[where].inc(values))
        pm.Potential("prior", log_prior)
        pm.Potential("answers", log_likelihood(rates, data.pairs, data.roots))
    return built


def sample_skills(skills: Skills, run: Run, label: str | None) -> Chains:
    alpha, beta = skills.model.prior_shapes.T
    compiled = _for_skills(replace(skills.model, priors={})).with_data(alpha=alpha, beta=beta)
    plans = [plan._asdict() for plan, _ in skills.plans]
    chains = _sample(lambda k: compiled.with_data(**plans[k]), "shares", run, label)
    return replace(chains, positions=logit(chains.positions))


def sample_pooled(at: Coordinates, run: Run, label: str | None) -> Chains:
    size = len(at.centre)
    if size not in _POOLED:
        _POOLED[size] = _compile(pooled_model(at))
    return _sample(lambda k: _POOLED[size].with_data(**at._asdict()), "position", run, label)


def _sample(compiled: Callable[[int], Any], variable: str, run: Run, label: str | None) -> Chains:
    lanes, size = run.seeds.shape, run.starts.shape[-1]
    drawn = np.empty((*lanes, run.steps, size))
    statistics = {name: np.empty((*lanes, run.steps), dtype) for name, dtype in STATISTICS.items()}

    def one_chain(lane: tuple[int, ...], stop: Bools) -> None:
        sampler = nutpie.sample(
            replace(compiled(run.which[lane[0]]), initial_point_func=lambda seed: run.starts[lane].copy()),
            chains=1,
            cores=1,
            tune=run.warmup,
            draws=run.steps,
            target_accept=run.target_accept,
            seed=int(run.seeds[lane]),
            progress_bar=False,
            return_raw_trace=True,
            blocking=False,
        )
        while not stop[0]:
            with suppress(TimeoutError):
                draws, stats = (pa.record_batch(part[0]) for part in sampler.wait(timeout=0.2).get_arrow_trace())
                drawn[lane] = draws[variable].flatten().to_numpy().reshape(-1, size)[-run.steps :]
                for name, kept in statistics.items():
                    kept[lane] = stats[_NUTPIE_NAMES.get(name, name)].to_numpy(zero_copy_only=False)[-run.steps :]
                return
        sampler.cancel()

    run_tasks(one_chain, list(np.ndindex(lanes)), label, "chain")
    return Chains(drawn, statistics)
