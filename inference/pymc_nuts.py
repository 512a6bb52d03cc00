"""NUTS on the PyMC models, by nutpie. A model is compiled once, and each skill or design is swapped in as data."""

import sys
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logit
from tqdm.auto import tqdm

from knowtrace.inference.chains import STATISTICS, Chains, Run
from knowtrace.inference.coordinates import Coordinates, transform
from knowtrace.inference.workers import run_tasks
from knowtrace.models.compilation import Bools
from knowtrace.models.problems import Problems, Space, rates_at
from knowtrace.models.pymc_adapter import log_likelihood

_NUTPIE_NAMES = {"lp": "logp", "acceptance_rate": "mean_tree_accept"}
_UNLIMITED = {"lower": 0.0, "upper": 1.0, "fixed": 0.0}
#: Compiled models: one skill's by their sizes, and pooled ones by their number of coordinates.
_COMPILED: dict[Hashable, Any] = {}


def skill_model(like: Space, limited: bool) -> Any:
    """One skill's `pm.Model`, whose data are `pairs`, `roots`, `slots` and a `Space`. Its limits may be left out."""
    with pm.Model(check_bounds=False) as built:
        pairs, roots = (pm.Data(name, np.zeros((0, 2), np.int32)) for name in ("pairs", "roots"))
        given = {name: pm.Data(name, own, shape=own.shape) for name, own in _space_data(like, limited).items()}
        space, slots = Space(**{**_UNLIMITED, **given}), pm.Data("slots", np.zeros((0, 5), np.intp))
        values, room = space.values(pm.Uniform("shares", shape=like.lower.shape))
        pm.Potential("prior", space.log_prior(values, room, pt))
        pm.Potential("answers", log_likelihood(rates_at(values, slots), pairs, roots))
    return built


def _space_data(space: Space, limited: bool) -> dict[str, Any]:
    return {name: own for name, own in space._asdict().items() if limited or name not in _UNLIMITED}


def pooled_model(at: Coordinates) -> Any:
    """A pooled `pm.Model`, whose data are the fields of `at`."""
    with pm.Model(check_bounds=False) as built:
        data = Coordinates(*(pm.Data(name, value) for name, value in at._asdict().items()))
        position = pm.Flat("position", shape=at.centre.shape)
        log_prior, rates = transform(position, data, pt, lambda array, where, values: array[where].inc(values))
        pm.Potential("prior", log_prior)
        pm.Potential("answers", log_likelihood(rates, data.pairs, data.roots))
    return built


def sample_skills(problems: Problems, run: Run, label: str | None) -> Chains:
    like, limited = problems.space(0), bool((problems.limits != (0, 1)).any())
    compiled = _compiled((like.rivals.shape, limited), lambda: skill_model(like, limited), label)

    def with_skill(k: int) -> Any:
        own = _space_data(problems.space(k), limited)
        return compiled.with_data(**problems.plans[k]._asdict(), slots=problems.slots[k], **own)

    chains = _sample(with_skill, "shares", run, label)
    return replace(chains, positions=logit(chains.positions))


def sample_pooled(at: Coordinates, run: Run, label: str | None) -> Chains:
    compiled = _compiled(len(at.centre), lambda: pooled_model(at), label).with_data(**at._asdict())
    return _sample(lambda k: compiled, "position", run, label)


def _compiled(key: Hashable, build: Callable[[], Any], label: str | None) -> Any:
    if key not in _COMPILED:
        if label:
            tqdm.write(f"{label}: compiling", sys.stderr)
        with warnings.catch_warnings():
            # PyTensor looks for a BLAS library for its C back end, which plays no part here.
            warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
            _COMPILED[key] = nutpie.compile_pymc_model(build(), backend="numba")
    return _COMPILED[key]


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
