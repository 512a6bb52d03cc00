"""What a report says, and in which order. Each analysis and each family of models supplies its own parts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from operator import attrgetter
from typing import Any, Self

from knowtrace.analysis.report.blocks import Answer, Block, Points, Section
from knowtrace.analysis.report.data import data_findings, data_section
from knowtrace.analysis.report.findings import fit_findings
from knowtrace.analysis.report.fits import fit_section
from knowtrace.analysis.report.skills import skills_section
from knowtrace.analysis.report.truth import truth_section
from knowtrace.analysis.result import Result, known_analyses
from knowtrace.datasets.errors import DataError
from knowtrace.datasets.fingerprints import require_same_log
from knowtrace.inference.result import Fit


@dataclass(frozen=True)
class Contents:
    """The results that a report is on, and `data`, the record of their log, if any of them has one."""

    results: list[Fit | Result]
    data: Mapping[str, Any] | None

    @classmethod
    def of(cls, results: Fit | Result | Iterable[Fit | Result]) -> Self:
        results = [results] if isinstance(results, Fit | Result) else list(results)
        if not results or not all(isinstance(result, Fit | Result) for result in results):
            raise DataError("A report needs results of knowtrace.fit, compare, shifts, audit, analyse or load.")
        records = [result.provenance["data"] for result in results if "data" in result.provenance]
        for one, other in combinations(records, 2):
            require_same_log("A report is on one log, and cannot be made from several.", one, other)
        return cls(results, records[0] if records else None)

    @property
    def fits(self) -> list[Fit]:
        return [result for result in self.results if isinstance(result, Fit)]

    @cached_property
    def analyses(self) -> list[Result]:
        """In order of place."""
        return sorted((result for result in self.results if isinstance(result, Result)), key=attrgetter("place"))

    def cautions(self) -> list[str]:
        """What may be wrong with the data or with a fit. These come before every answer."""
        of_data = data_findings(self.data) if self.data else []
        return [*of_data, *(sentence for fit in self.fits for sentence in fit_findings(fit))]

    def answers(self) -> list[Answer]:
        """An analysis with no answers of its own has its findings for one."""
        answers: list[Answer] = []
        for analysis, its_answers, sections in self._written:
            if its_answers:
                answers += its_answers
            elif findings := " ".join(analysis.findings()):
                answers.append(Answer(sections[0].title if sections else type(analysis).__name__, findings))
        return answers

    def absences(self) -> list[str]:
        """Why each analysis that a reader would expect is not there."""
        kinds = sorted(known_analyses().values(), key=attrgetter("place"))
        absent = [kind for kind in kinds if not any(isinstance(analysis, kind) for analysis in self.analyses)]
        return list(filter(None, (kind.if_absent(self.results, self.data) for kind in absent)))

    def sections(self) -> list[Section]:
        """Those that have any blocks, in order of place. The findings behind an answer open its first section."""
        sections = [data_section(self.data)] if self.data else []
        for analysis, answers, of_analysis in self._written:
            findings = list(analysis.findings()) if answers else []
            if findings and of_analysis:
                first, *others = of_analysis
                sections += [first._replace(blocks=[Points(findings), *first.blocks]), *others]
            else:
                sections += of_analysis
        sections += skills_section(self.analyses, self.fits)
        sections += truth_section(self.data, self.analyses, self.fits)
        sections += map(fit_section, self.fits)
        sections.sort(key=attrgetter("place"))
        return [section for section in _with_shared_joined(sections) if section.blocks]

    @cached_property
    def _written(self) -> list[tuple[Result, list[Answer], list[Section]]]:
        """Each analysis with its answers and its sections, whose figures are drawn only once."""
        return [(analysis, list(analysis.answers()), list(analysis.sections())) for analysis in self.analyses]


def _with_shared_joined(sections: Iterable[Section]) -> list[Section]:
    """The first shared section with a title takes the blocks of the later ones."""
    joined = []
    shared_blocks: dict[str, list[Block]] = {}
    for section in sections:
        if not section.shared:
            joined.append(section)
        elif section.title in shared_blocks:
            shared_blocks[section.title].extend(section.blocks)
        else:
            shared_blocks[section.title] = list(section.blocks)
            joined.append(section._replace(blocks=shared_blocks[section.title]))
    return joined
