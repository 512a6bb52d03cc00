"""The report: one HTML file that works offline, and a folder with its tables and figures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from knowtrace.analysis import audit_findings, audit_sections, comparison_sections, findings, shift_sections
from knowtrace.analysis.audit_record import Audit
from knowtrace.analysis.comparison import Comparison
from knowtrace.analysis.fit_sections import data_section, fit_section
from knowtrace.analysis.page import Block, Picture, Section, Table, counted
from knowtrace.analysis.plots import as_svg
from knowtrace.analysis.reliability_record import Reliability
from knowtrace.analysis.results import Result
from knowtrace.analysis.shift_record import Shifts
from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.writing import staged, write_csv
from knowtrace.inference.record import Fit

_INDEX = "index.csv"


def write_report(results: Fit | Result | Iterable[Fit | Result], path: str | PathLike[str]) -> None:
    """Write a report on the fits and analyses of one log, fresh or loaded. Nothing is fitted.

    For `report.html`, the folder `report-files` gets every table as CSV and every figure as SVG.
    """
    path = Path(path).expanduser()
    with staged(path.parent, files_beside(path)) as scratch:
        write_page(results, scratch / path.name)


def files_beside(path: Path) -> list[Path]:
    """The tables and figures that the report now at `path` wrote, by its own index."""
    index = path.with_name(f"{path.stem}-files") / _INDEX
    lines = index.read_text("utf-8-sig", "replace").splitlines() if index.is_file() else []
    listed = {line.partition(",")[0] for line in lines}
    return [file for file in index.parent.glob("*") if file.name in listed and file.is_file()]


def write_page(results: Fit | Result | Iterable[Fit | Result], path: Path) -> None:
    """Write the page and its folder, where neither exists yet."""
    results = [results] if isinstance(results, Fit | Result) else list(results)
    if not results or not all(isinstance(result, Fit | Result) for result in results):
        raise DataError("A report needs results of knowtrace.fit, compare, shifts, audit, analyse or load.")
    logs = {own["sha256"]: own for result in results if (own := result.provenance.get("data"))}
    if len(logs) > 1:
        sources = listing(f"{own['source']} ({counted(own['counts']['rows'], 'row')})" for own in logs.values())
        raise DataError(f"A report is on one log, and these results are from several: {sources}. Pass those of one.")
    data = next(iter(logs.values()), None)

    folder, index = path.with_name(f"{path.stem}-files"), dict[str, str]()
    folder.mkdir()
    names = Counter[str]()

    def exported(block: Table | Picture) -> dict[str, Any]:
        suffix = ".csv" if isinstance(block, Table) else ".svg"
        names[block.name + suffix] += 1
        count = names[block.name + suffix]
        file = folder / f"{block.name}{f'-{count}' * (count > 1)}{suffix}"
        index[file.name] = block.caption
        if isinstance(block, Table):
            write_csv(block.data.reset_index(), file)
            return {"file": file.name, "labels": block.shown.index.nlevels, "table": block.shown.reset_index()}
        file.write_text(svg := as_svg(block.figure), encoding="utf-8")
        return {"file": file.name, "svg": svg}

    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = pages.from_string((files("knowtrace.analysis") / "report.html.jinja").read_text("utf-8"))
    sections = [section for section in _sections(results, data) if section.blocks]
    page = template.render(
        data=data, findings=list(_findings(results, data)), sections=sections, exported=exported, folder=folder.name
    )
    path.write_text(page, encoding="utf-8")
    write_csv(pd.DataFrame(index.items(), columns=["file", "caption"]), folder / _INDEX)


def _findings(results: Sequence[Fit | Result], data: Any) -> Iterator[str]:
    for shifts in (found := [own for own in results if isinstance(own, Shifts)]):
        yield from findings.of_shifts(shifts)
    if not found and not all(isinstance(own, Audit | Reliability) for own in results):
        yield findings.without_shifts(data)
    yield from (line for own in results if isinstance(own, Comparison) for line in findings.of_comparison(own))
    for own in results:
        if isinstance(own, Audit):
            yield from audit_findings.of_audits({own.provenance["model"]: own})
        elif isinstance(own, Reliability):
            yield from audit_findings.of_reliability(own)
    if not any(isinstance(own, Audit | Reliability) for own in results):
        yield audit_findings.NOT_RUN
    yield from (line for own in results if isinstance(own, Fit) for line in findings.of_fit(own))


def _sections(results: Sequence[Fit | Result], data: Any) -> Iterator[Section]:
    shifts, comparisons = (
        [r for r in results if isinstance(r, Shifts)],
        [r for r in results if isinstance(r, Comparison)],
    )
    if data:
        yield data_section(data)
    yield from map(shift_sections.headline, shifts)
    yield from map(shift_sections.history, shifts)
    paper: list[Block] = [block for own in comparisons for block in comparison_sections.cross_validation(own)]
    paper += [block for own in shifts for block in shift_sections.as_in_the_paper(own)]
    yield Section("The analyses of Hawkins and Heffernan's BKT-ST paper", paper)
    yield from (part for own in results if isinstance(own, Reliability) for part in audit_sections.of_reliability(own))
    yield from (part for own in results if isinstance(own, Audit) for part in audit_sections.of_audit(own))
    yield from map(shift_sections.checks, shifts)
    yield from (Section("Checks on the predictions", comparison_sections.further_scores(own)) for own in comparisons)
    yield from (fit_section(own) for own in results if isinstance(own, Fit))
