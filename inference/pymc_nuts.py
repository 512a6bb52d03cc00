"""NUTS on the PyMC model, by nutpie. One skill's model is compiled once, and each plan is swapped in."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm
import pytensor.tensor as pt

from knowtrace.inference.chains import STATISTICS, Chains, Run
from knowtrace.inference.workers import run_tasks
from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Bools
from knowtrace.models.pymc_adapter import log_likelihood
from knowtrace.models.skills import Skills

_NUTPIE_NAMES = {"lp": "logp", "acceptance_rate": "mean_tree_accept"}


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


@cache
def _compiled(structure: BKT) -> Any:
    return nutpie.compile_pymc_model(skill_model(structure), backend="numba")


def sample(skills: Skills, run: Run, label: str | None) -> Chains:
    alpha, beta = skills.model.prior_shapes.T
    compiled = _compiled(replace(skills.model, priors={})).with_data(alpha=alpha, beta=beta)
    plans, lanes = skills.plans, run.seeds.shape
    shares = np.empty((*lanes, run.steps, len(alpha)))
    statistics = {name: np.empty((*lanes, run.steps), dtype) for name, dtype in STATISTICS.items()}

    def one_chain(lane: tuple[int, ...], stop: Bools) -> None:
        plan, _ = plans[run.which[lane[0]]]
        sampler = nutpie.sample(
            replace(compiled.with_data(**plan._asdict()), initial_point_func=lambda seed: run.starts[lane].copy()),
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
                shares[lane] = draws["shares"].flatten().to_numpy().reshape(-1, len(alpha))[-run.steps :]
                for name, kept in statistics.items():
                    kept[lane] = stats[_NUTPIE_NAMES.get(name, name)].to_numpy(zero_copy_only=False)[-run.steps :]
                return
        sampler.cancel()

    run_tasks(one_chain, list(np.ndindex(lanes)), label, "chain")
    return Chains(shares, statistics)
