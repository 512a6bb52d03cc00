"""What each command does, and what it prints."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import knowtrace as kt
from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.writing import staged, write_csv
from knowtrace.inference.diagnosis import FLAGS
from knowtrace.jobs import plan_jobs

Assignments = Sequence[tuple[str, list[float]]]

_CHECKPOINTS = ".knowtrace-checkpoints"


def fit(
    *,
    data: Path | None,
    reading: Mapping[str, Any],
    only_skill: list[str] | None,
    out: Path,
    models: list[str] | None,
    options: Mapping[str, Any],
    priors: Assignments,
    settings: Mapping[str, Any],
    log_likelihood: bool,
    student_ids: bool,
    predictive: bool,
    report: bool,
    quiet: bool,
    method: str | None,
    backend: str | None,
    seed: int,
) -> None:
    say = _printer(quiet)
    log = _read(data, reading, only_skill)
    names = list(dict.fromkeys(models or (["bkt", "bkt-st"] if log.has_templates else ["bkt"])))
    jobs = plan_jobs(
        log, names, options, {name: kt.Beta(*shapes) for name, shapes in priors}, method, backend, settings
    )
    if (log_likelihood or student_ids or predictive) and not any(isinstance(job.model, kt.BKT) for job in jobs):
        raise DataError("--log-likelihood, --student-ids and --predictive are for the BKT family.")
    files = [f"{name}.{kind}" for name in names for kind in ("nc", "csv")] + ["report.html"] * report
    _protect([data], [out / file for file in files])
    say(log)

    fits, resumable = [], out / _CHECKPOINTS
    with staged(out) as scratch:
        for model, own in jobs:
            if isinstance(model, kt.DKVMN):
                own = {"checkpoint": resumable, **own}
            fitted = kt.fit(log, model, seed=seed, progress=not quiet, **own)
            if isinstance(fitted, kt.BKTFit) and (log_likelihood or student_ids):
                fitted = fitted.with_log_likelihood(log, student_ids=student_ids, progress=not quiet)
            if isinstance(fitted, kt.BKTFit) and predictive:
                fitted = fitted.with_predictive(log, seed=seed, progress=not quiet)
            fitted.save(scratch / f"{model.name}.nc")
            write_csv(fitted.summary(), scratch / f"{model.name}.csv")
            say(_describe(fitted))
            fits.append(fitted)
        if report:
            kt.write_report(fits, scratch / "report.html")
    _discard_checkpoints(resumable, names)
    say(f"\nWrote {', '.join(files)} to {out.absolute()}")


def predict(
    *,
    saved: Path,
    data: Path | None,
    reading: Mapping[str, Any],
    only_skill: list[str] | None,
    out: Path,
    trace: bool,
    quiet: bool,
) -> None:
    _protect([saved, data], [out])
    fitted, log = kt.load(saved), _read(data, reading, only_skill)
    say = _printer(quiet)
    say(log)
    with staged(out.parent) as scratch:
        predictions = fitted.predict(log, progress=not quiet)
        table = (fitted.trace(log, progress=not quiet) if trace else predictions).sort_index(kind="stable")
        table.insert(0, "row", table.index + 1)
        write_csv(table, scratch / out.name)
    if not quiet:
        scores = ", ".join(f"{name} {value:.4f}" for name, value in kt.score(predictions).items())
        say(f"\nPooled over {len(predictions):,} responses: {scores}")
    if log.digest() == fitted.provenance.get("data", {}).get("sha256"):
        say("The model was fitted to these same answers, so new students will score somewhat worse.")
    if fallbacks := predictions["fallback"].sum():
        say(f"{fallbacks:,} predictions use population values, for what the fit never saw. See column fallback.")
    say(f"Wrote {out.absolute()}")


def simulate(
    *,
    out: Path,
    truth: Path | None,
    like: Path | None,
    fixed: Assignments,
    skills: int | None,
    seed: int,
    design: dict[str, Any],
) -> None:
    _protect([like], [out, truth])
    if like is None:
        parameters = kt.typical_parameters(skills, {name: value for name, (value,) in fixed}, seed)
    elif isinstance(source := kt.load(like), kt.BKTFit):
        parameters = source.summary()[["skill", "parameter", "mean"]]
    else:
        raise DataError(f"{like} holds {source.model.name}. Only a fit of the BKT family can be simulated from.")
    if design.get("stop_after") == 0:
        design["stop_after"] = None
    log = kt.simulate(parameters, skills=skills if like else None, seed=seed, **design)
    with staged(out.parent) as scratch:
        write_csv(log.frame.filter(["student", "skill", "template", "correct"]), scratch / out.name)
        if truth is not None:
            with staged(truth.parent) as beside:
                write_csv(parameters, beside / truth.name)
    print(f"{log}\nWrote {out.absolute()}")


def _printer(quiet: bool) -> Callable[[object], None]:
    return lambda text: None if quiet else print(text, flush=True)


def _read(data: Path | None, reading: Mapping[str, Any], only_skill: list[str] | None) -> kt.Log:
    if data is None and reading:
        raise DataError(f"--{next(iter(reading)).replace('_', '-')} describes a file, but none was given.")
    log = kt.example_log() if data is None else kt.read_log(data, **reading)
    return log.select(skills=only_skill) if only_skill else log


def _discard_checkpoints(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        for file in folder.glob(f"{name}.*.npz"):
            file.unlink()
    with suppress(OSError):
        folder.rmdir()


def _protect(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, to write over an input, another output or a folder."""
    taken = [path.expanduser() for path in inputs if path is not None]
    for path in filter(None, outputs):
        if path.is_dir():
            raise DataError(f"Cannot write {path}: it is a folder.")
        for other in taken:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise DataError(f"Writing {path} would replace {other}, which this run uses. Choose another --out.")
        taken.append(path)


def _describe(fitted: kt.Fit) -> str:
    lines = ["", *(line.strip() for line in repr(fitted).splitlines())]
    if isinstance(fitted, kt.BKTFit):
        averages = fitted.averages().rename(columns={"mean": "mean over skills"}).rename_axis(None)
        lines[2:] = averages.to_string(na_rep="-", float_format="{:.3f}".format).splitlines()
    elif isinstance(fitted, kt.NetworkFit):
        sweep = fitted.sweep()[["auc", "initial_failures", "reached_failures"]].rename(index="{:g}".format)
        table = sweep.reset_index(drop=fitted.model.name != "dtkt")
        lines += table.to_string(index=False, na_rep="-", float_format="{:.4f}".format).splitlines()
    for flag, skills in fitted.flagged().items():
        lines += [f"{flag} ({len(skills)}): {listing(skills, 8)}", f"  {FLAGS[flag]}"]
    return "\n".join(lines[:2] + [f"  {line}" for line in lines[2:]])
