"""`inspect`: what a log can support, and the signs that it gives its answers away."""

from collections.abc import Mapping
from dataclasses import dataclass

from knowtrace.analysis.shifts.history import comparable_skills, obstacle
from knowtrace.datasets.log import Log, require_log

_NO_TEMPLATES = "no: it has no templates"


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` returns.

    Attributes:
        supports: For each model and analysis, `yes` or `no`, and why.
        warnings: Signs of leakage, or of a column read in the wrong role.
    """

    log: Log
    supports: Mapping[str, str]
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        lengths = self.log.frame.groupby(["student", "skill"]).size()
        share_right = self.log.by_response(["correct"])["correct"].mean()
        attempts = f"attempts at a skill: median {lengths.median():g}, most {lengths.max():,}"
        lines = [
            repr(self.log),
            f"  right answers {share_right:.1%}; {attempts}",
            "",
            "What it supports",
            *(f"  {name:<10}{verdict}" for name, verdict in self.supports.items()),
            "",
            "Signs of leakage or misreading",
            *(f"  {warning}" for warning in self.warnings or ["none"]),
        ]
        return "\n".join(lines)


def inspect(log: Log) -> Inspection:
    """Look a log over before fitting it. Print the result.

    >>> import knowtrace as kt
    >>> inspection = inspect(kt.example_log())
    >>> inspection.supports["bkt-st"][:3], inspection.warnings
    ('yes', ())
    """
    require_log(log)
    supports = {
        "bkt": _supports_bkt(log),
        "bkt-st": _supports_bkt_st(log),
        "shifts": _supports_shifts(log),
        "bkt-irt": _supports_bkt_irt(log),
        "networks": _supports_networks(log),
    }
    return Inspection(log, supports, log.warnings)


def _supports_bkt(log: Log) -> str:
    n_skills = log.column("skill")[log.values("attempt") >= 3].nunique()
    verdict = "yes" if n_skills else "no"
    return f"{verdict}: {n_skills:,} of {len(log.skills):,} skills have a student with three answers"


def _supports_bkt_st(log: Log) -> str:
    if not log.has_templates:
        return _NO_TEMPLATES
    n_skills = len(comparable_skills(log))
    verdict = "yes" if n_skills else "no"
    return f"{verdict}: templates both repeat and change in {n_skills:,} skills"


def _supports_shifts(log: Log) -> str:
    if not log.has_templates:
        return _NO_TEMPLATES
    reason = obstacle(log)
    return f"no: {reason}" if reason else "yes"


def _supports_bkt_irt(log: Log) -> str:
    with_difficulty = [f"{column}s" for column in ("template", "item") if log.has(column)]
    if not with_difficulty:
        return "yes, but with no items to have difficulties"
    return f"yes, with difficulties for {' and '.join(with_difficulty)}"


def _supports_networks(log: Log) -> str:
    if len(log.students) < 2:
        return "no: they take two students"
    return "yes, over skills or items" if log.has("item") else "yes, over skills"
