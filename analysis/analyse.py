"""`analyse`: all that the report shows, from one call."""

from collections.abc import Sequence
from operator import call
from typing import Any

from knowtrace.analysis.comparison.estimate import compare
from knowtrace.analysis.mastery.estimate import skill_health
from knowtrace.analysis.model_entries import Given, read_entries
from knowtrace.analysis.reliability.estimate import train_and_audit
from knowtrace.analysis.result import Result
from knowtrace.analysis.shifts.estimate import shifts
from knowtrace.analysis.shifts.history import obstacle
from knowtrace.analysis.shifts.result import Shifts
from knowtrace.datasets.log import Log, require_log
from knowtrace.inference.bkt.result import BKTFit
from knowtrace.inference.fit import fit
from knowtrace.inference.parallel.tasks import Folder, side_by_side, working
from knowtrace.inference.result import Fit
from knowtrace.models.bkt.model import BKTST
from knowtrace.models.catalogue import default_models, default_networks

_FOLDS = 5
#: A fold needs only the posterior mean of each prediction.
_DRAWS_IN_A_FOLD = 500


def analyse(
    log: Log,
    *,
    networks: bool = False,
    seed: int = 0,
    progress: bool = True,
    client: Any = None,
    checkpoint: Folder | None = None,
    **options: Any,
) -> list[Fit | Result]:
    """Fit BKT, and BKT-ST where there are templates; compare them; estimate the shifts; and judge each skill.

    With `networks`, also train the default networks, and audit all the models on held-out students. `options` are
    keywords of `fit` for the BKT family, such as `method=`; `client` and `checkpoint` serve all the fits.
    Pass the result to `write_report`.

    >>> import knowtrace as kt
    >>> [type(result).__name__ for result in analyse(kt.simulate(students=40, skills=2), method="em")]
    ['BKTFit', 'BKTFit', 'Comparison', 'Shifts', 'SkillHealth']
    """
    require_log(log)
    audited: list[Given] = []
    if networks:
        audited += [(name, options) for name in default_models(log)]
        audited += default_networks(log)
    with working(client, checkpoint):
        fits = [fit(log, name, seed=seed, progress=progress, **options) for name in default_models(log)]
        return [*fits, *follow_up(log, fits, audited, seed, progress)]


def follow_up(log: Log, fits: Sequence[Fit], audited: Sequence[Given], seed: int, progress: bool) -> list[Result]:
    """The analyses that suit some fits of a log, and an audit of those models that are to be trained for one."""
    bkt_fits = [fitted for fitted in fits if isinstance(fitted, BKTFit)]
    can_hold_out = len(log.students) >= _FOLDS
    if audited and can_hold_out:
        # This refuses a bad model before the long work. It also imports JAX, which SciPy must not meet half loaded.
        read_entries(log, audited, None, {})

    def compared() -> list[Result]:
        if not (bkt_fits and can_hold_out):
            return []
        entries = [(fitted.model, _fold_method(fitted)) for fitted in bkt_fits]
        return [compare(log, entries, folds=_FOLDS, posteriors=bkt_fits, seed=seed, progress=progress)]

    def shifted_and_audited() -> list[Result]:
        template_shifts = _shifts_like(log, bkt_fits, seed, progress)
        results: list[Result] = [] if template_shifts is None else [template_shifts]
        if audited and can_hold_out:
            results.append(train_and_audit(log, audited, shifts=template_shifts, seed=seed, progress=progress))
        return results

    # Much of a comparison is Python's own work, which uses one core. The shifts' samplers can use the others.
    comparisons, others = side_by_side(call, [compared, shifted_and_audited], None, "analysis")
    # The last of the BKT family is the one with templates, where there is one.
    judge = bkt_fits[-1] if bkt_fits else fits[0]
    return [*comparisons, *others, skill_health(judge, log, progress=progress)]


def _shifts_like(log: Log, fits: Sequence[BKTFit], seed: int, progress: bool) -> Shifts | None:
    """The shifts, estimated as the first BKT-ST was fitted: a point fit is followed by point estimates."""
    bkt_st = next((fitted for fitted in fits if isinstance(fitted.model, BKTST)), None)
    if bkt_st is None or obstacle(log):
        return None
    keywords: dict[str, Any] = {"method": "map" if bkt_st.is_point else "nuts", "forgetting": bkt_st.model.forgetting}
    if bkt_st.method == "nuts":
        keywords["backend"] = bkt_st.provenance["backend"]
    return shifts(log, fits=fits, seed=seed, progress=progress, **keywords)


def _fold_method(fitted: BKTFit) -> dict[str, Any]:
    """How to cross-validate a fit. A posterior that only NUTS could give five times more is replaced by its mode."""
    if fitted.is_point:
        return {"method": fitted.method, **fitted.provenance["settings"]}
    if not (fitted.model.pooled or fitted.model.varied):
        return {"method": "importance", "draws": _DRAWS_IN_A_FOLD}
    has_mode = fitted.model.pooled or (fitted.model.prior_shapes >= 1).all()
    return {"method": "map" if has_mode else "em"}
