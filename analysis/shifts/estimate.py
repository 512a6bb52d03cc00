"""`shifts`: does a repeated template move guess and slip?"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import xarray as xr

from knowtrace.analysis.model_entries import named_fits
from knowtrace.analysis.result import stack
from knowtrace.analysis.shifts.adjustment import Adjustment
from knowtrace.analysis.shifts.assignment import assignment
from knowtrace.analysis.shifts.checks import REPLICATES, prior_sensitivity, replicated_accuracy
from knowtrace.analysis.shifts.counterfactuals import DIFFERENT
from knowtrace.analysis.shifts.decay_and_switching import decay_and_switching
from knowtrace.analysis.shifts.history import comparable_skills, obstacle, shuffle_templates
from knowtrace.analysis.shifts.model_free import model_free_shift
from knowtrace.analysis.shifts.result import Shifts
from knowtrace.analysis.shifts.unadjusted import doubtful_skills, over_skills, paper_parameters, unadjusted_estimate
from knowtrace.datasets.errors import DataError, require_count, require_known
from knowtrace.datasets.log import Log
from knowtrace.inference import storage
from knowtrace.inference.bkt.result import BKTFit
from knowtrace.inference.fit import fit, resolve
from knowtrace.inference.labelling import labels, summarise
from knowtrace.inference.methods.convergence import check, fails
from knowtrace.inference.methods.sampler_runs import spaced
from knowtrace.inference.parallel.tasks import Folder, side_by_side, working
from knowtrace.inference.settings import MIN_ESS_PER_CHAIN, Mode, Nuts, Request, SideNuts
from knowtrace.models.bkt.model import BKTST


@dataclass(frozen=True)
class Fitter:
    """Fits of the adjusted model and of the paper's, all with the same options, to some skills of `whole_log`."""

    whole_log: Log
    forgetting: bool
    method: str
    backend: str
    settings: Mode | Nuts
    keywords: Mapping[str, Any]
    seed: int
    progress: bool

    def fit_all(self, log: Log, methods: Iterable[str], checks: bool) -> dict[str, Any]:
        """The `adjusted` model, the paper's by each method, and with `checks` the placebos and the `history`."""
        jobs: dict[str, Callable[[], Any]] = {"adjusted": partial(self.adjusted, log, "adjusted shift", side=False)}
        # A shuffle can leave a small skill without a repeat.
        if checks and (remaining := comparable_skills(shuffled := shuffle_templates(log, self.seed))):
            shuffled = shuffled.select(skills=remaining)
            jobs["placebo"] = partial(self.adjusted, shuffled, "placebo")
            jobs["plain placebo"] = partial(self.unadjusted, shuffled, "map")
        if checks:
            jobs["history"] = partial(self.adjusted, log, "decay and switching", detailed=True)
        jobs |= {method: partial(self.unadjusted, log, method) for method in methods}
        return dict(
            zip(jobs, side_by_side(call, list(jobs.values()), "shifts" if self.progress else None, "fit"), strict=True)
        )

    def adjusted(self, log: Log, label: str, side: bool = True, detailed: bool = False) -> Adjustment:
        """A `side` fit is any but the headline's."""
        settings = self.settings
        if side and isinstance(settings, Nuts):
            settings = SideNuts(**self.keywords)
        request = Request(self.method, self.backend, settings, self.seed, label if self.progress else None)
        return Adjustment.fit(log, self.whole_log, self.forgetting, detailed, request)

    def unadjusted(self, log: Log, method: str) -> BKTFit:
        keywords = {"backend": self.backend, **self.keywords} if method == "nuts" else {}
        return fit(log, BKTST(self.forgetting), method=method, seed=self.seed, progress=self.progress, **keywords)


def shifts(
    log: Log,
    *,
    method: str = "nuts",
    backend: str | None = None,
    forgetting: bool = False,
    checks: bool = True,
    fits: Iterable[BKTFit] = (),
    seed: int = 0,
    progress: bool = True,
    client: Any = None,
    checkpoint: Folder | None = None,
    **settings: Any,
) -> Shifts:
    """Estimate how far a repeated template moves guess and slip, for each skill and on average.

    The adjusted shift comes from pooled BKT-ST that controls for first attempts, each template's difficulty, the
    student's ability, their last answer, and any breaks that the log shows. Beside it stand a model-free estimate, the
    paper's unadjusted shift, and how the tutor assigned repeats. Skills in which no template repeats, or none changes,
    are left out.

    Args:
        method: `"nuts"`, or `"map"` for point estimates.
        checks: Also run the placebo, the other priors, the replicates, NUTS on the paper's model, and the
            model of decay and switching. That takes two or three times as long.
        fits: BKT-family fits of this log. They join the replicates, and a BKT-ST among them is not fitted again.
        client, checkpoint: As for `fit`.
        settings: NUTS's, such as `draws=`.

    >>> import knowtrace as kt
    >>> shifts(kt.example_log(), method="map", checks=False).population["mean"].gt(0).to_dict()
    {'guess': True, 'slip': False}
    """
    BKTST().check_log(log)
    require_count("seed", seed, least=0)
    require_known("method for shifts called", method, ("nuts", "map"))
    method, backend, chosen = resolve(BKTST(pooled=True), method, backend, settings)
    assert isinstance(chosen, Mode | Nuts)
    if reason := obstacle(log):
        raise DataError(reason)
    skills = comparable_skills(log)
    given = list(fits)
    for other in given:
        other.require_fitted_to(log, "The fits that were passed must be of this same log.")
    fitter = Fitter(log, forgetting, method, backend, chosen, settings, seed, progress)
    used = log.select(skills=skills)

    ready = {other.method: other for other in given if replace(other.model, priors={}) == BKTST(forgetting)}
    paper_methods = ["nuts", "map", "em"] if method == "nuts" and checks else ["map", "em"]
    methods = dict.fromkeys([*paper_methods, *ready])
    with working(client, checkpoint):
        fitted = fitter.fit_all(used, [name for name in methods if name not in ready], checks)

    adjusted = fitted["adjusted"]
    paper = {name: ready.get(name) or fitted[name] for name in methods}
    shift = adjusted.shift()
    estimates = {"adjusted": over_skills(shift), **_model_free(adjusted, shift, seed)} | {
        f"unadjusted, {name}": unadjusted_estimate(unadjusted, skills) for name, unadjusted in paper.items()
    }
    groups = {
        "posterior": xr.Dataset({"shift": shift, "different": adjusted.rates[DIFFERENT]}).astype(np.float32),
        "population": adjusted.draws.population(),
        "assignment": assignment(adjusted.history, seed),
        "parameters": paper_parameters(paper, used),
        **storage.marks_group(log.marks()),
    }
    if isinstance(chosen, Nuts):
        groups["diagnostics"] = _skill_checks(shift)
    if placebo := fitted.get("placebo"):
        estimates["placebo, adjusted"] = over_skills(placebo.shift())
        estimates["placebo, unadjusted"] = unadjusted_estimate(fitted["plain placebo"], placebo.sequences.log.skills)
    if checks:
        groups |= decay_and_switching(fitted["history"].history, fitted["history"].rates)
        if method == "nuts":
            groups["sensitivity"] = prior_sensitivity(adjusted.draws, shift.mean("skill"))
        replicated = given if ready else [*given, next(iter(paper.values()))]
        groups |= _replicates(adjusted, replicated, seed, "replicating" if progress else None)

    convergence = {
        name: xr.Dataset({"sound": int(result.draws.sound), **result.draws.checks})
        for name, result in fitted.items()
        if isinstance(result, Adjustment)
    }
    groups |= {"estimates": stack(estimates, "estimate"), "convergence": stack(convergence, "fit")}
    libraries = BKTFit.methods(BKTST(pooled=True))[method].backends[backend]
    provenance = {
        "method": method,
        "backend": backend,
        "settings": asdict(chosen),
        "forgetting": forgetting,
        "controls": ["template", *adjusted.terms.design.model.covariates],
        "has_times": bool((adjusted.history["gap"] > 0).any()),
        "seed": seed,
        "data": log.record(),
        "left_out": sorted(set(log.skills) - set(skills), key=log.skills.index),
        "unadjusted_doubts": {name: doubtful_skills(unadjusted, skills) for name, unadjusted in paper.items()},
        "versions": storage.versions(("scipy", "scikit-learn", *libraries)),
    }
    return Shifts(groups, storage.as_saved(provenance))


def _model_free(adjusted: Adjustment, shift: xr.DataArray, seed: int) -> dict[str, xr.Dataset]:
    """That estimate, and the adjusted one with the same weight for each skill, so that the two can be compared."""
    model_free = model_free_shift(adjusted.history, seed)
    if model_free is None:
        return {}
    weights = xr.DataArray(model_free.skill_weights, dims="skill")
    estimate = model_free.estimate.expand_dims(quantity=labels(["correct"]))
    return {
        "adjusted, by attempt": summarise((shift * weights).sum("skill")),
        "model-free": estimate.reindex(quantity=shift["quantity"]),
    }


def _skill_checks(shift: xr.DataArray) -> xr.Dataset:
    draws = shift.transpose("skill", "chain", "draw", "quantity").to_numpy()
    checks = check(draws, np.zeros(draws.shape[:3], dtype=bool))
    figures = {name: (("skill", "quantity"), checks[name]) for name in ("r_hat", "ess_bulk")}
    sound = ("skill", (~fails(checks, MIN_ESS_PER_CHAIN * shift.sizes["chain"])).astype(int))
    return xr.Dataset({**figures, "sound": sound}, {"skill": shift["skill"], "quantity": shift["quantity"]})


def _replicates(adjusted: Adjustment, others: Iterable[BKTFit], seed: int, label: str | None) -> dict[str, xr.Dataset]:
    models = {}
    for name, other in named_fits(other for other in others if not other.model.varied).items():
        applied = other.rate_table(REPLICATES).apply(adjusted.sequences.log)
        models[name] = (applied.sequences, np.moveaxis(applied.rates, -1, 0))
    predictor = adjusted.draws.predictor
    draws = adjusted.draws.coefficients.reshape(-1, predictor.size)
    models["adjusted"] = (adjusted.sequences, predictor.rates(draws[spaced(len(draws), REPLICATES)]))
    return replicated_accuracy(models, adjusted.history, seed, label)
