"""ArviZ's optional groups: the log-likelihood by student, and replicated data."""

import threading

import numpy as np
import xarray as xr

from knowtrace.inference.bkt.tracing import filtered, in_batches
from knowtrace.inference.labelling import labels
from knowtrace.inference.parallel.threads import check_stop, run_tasks
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.fitted_rates import Applied
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.bkt.stop_rules import Habits, replicate_once
from knowtrace.models.hmm.likelihood import sequence_log_likelihoods
from knowtrace.models.runtime.compilation import Floats, Ints, compiled

_DRAWS_AT_ONCE = 250
_UNITS = 2.0**30
_SEQUENCES_AT_ONCE = 100_000


def planned_log_likelihood(design: Design, draws: Floats, label: str | None) -> Floats:
    """(draws, students): the log-probability of all of a student's answers, for (skills, draws, parameters)."""
    sequences = design.sequences
    students_by_skill = np.split(sequences.sequence_student, sequences.first_sequence[1:-1])
    plans = design.skill_plans
    totals = np.zeros((draws.shape[1], sequences.n_students))

    def add(start: int) -> None:
        batch = slice(start, start + _DRAWS_AT_ONCE)
        for skill_draws, students, (plan, root_of_sequence) in zip(draws, students_by_skill, plans, strict=True):
            tables = np.ascontiguousarray(design.model.rates(skill_draws[batch]))
            _add_by_student(tables, *plan, root_of_sequence, students, totals[batch])

    run_tasks(add, range(0, len(totals), _DRAWS_AT_ONCE), label)
    return totals


@compiled
def _add_by_student(
    rates: Floats, pairs: Ints, roots: Ints, root_of_sequence: Ints, students: Ints, totals: Floats
) -> None:
    """Add one skill's log-likelihoods at (draws, classes, 5) rates to the (draws, students) totals."""
    for draw in range(len(rates)):
        by_root = sequence_log_likelihoods(rates[draw], pairs, roots)
        for sequence, student in enumerate(students):
            totals[draw, student] += by_root[root_of_sequence[sequence]]


def filtered_log_likelihood(applied: Applied, label: str | None) -> Floats:
    """The same from the filter's predictions, which serves any model, more slowly."""
    sequences = applied.sequences
    student = sequences.log.codes("student")[sequences.rows]
    totals = np.zeros((sequences.n_students, applied.draws))
    lock = threading.Lock()

    def add(attempts: slice) -> None:
        for block in filtered(applied, attempts):
            correct = sequences.correct[block.attempts, None]
            starts = np.union1d(0, np.flatnonzero(sequences.is_first[block.attempts]))
            sums = np.add.reduceat(np.log(np.where(correct, block.p_correct, 1 - block.p_correct)), starts)
            with lock:
                # Whole numbers of a tiny unit add up alike in any order of threads.
                np.add.at(totals, student[block.attempts][starts], np.round(sums * _UNITS))

    in_batches(applied, add, label)
    return totals.T / _UNITS


def by_student(totals: Floats, chains: int, students: list[str] | None) -> xr.Dataset:
    """`answers` by chain, draw and student. Without ids, students are numbered."""
    names = np.arange(totals.shape[1]) if students is None else labels(students)
    return _group({"answers": totals}, chains, "student").assign_coords(student=names)


def replicate(
    design: Design, draws: Floats, chains: int, seed: np.random.SeedSequence, label: str | None
) -> xr.Dataset:
    """One replicated log per draw, as each sequence's number of `attempts` and of `right` answers."""
    rates = design.model.rates(draws.swapaxes(0, 1)).reshape(draws.shape[1], design.n_classes, -1)
    attempts, right = tally(design.sequences, rates, None, seed, label)
    group = _group({"attempts": attempts, "right": right}, chains, "sequence")
    return group.assign_coords(observed(design.sequences).coords)


def tally(
    sequences: Sequences,
    rates: Floats,
    kind: Ints | None,
    seed: np.random.SeedSequence,
    label: str | None,
    stratum: Ints | None = None,
) -> Ints:
    """(2, copies, kinds): attempts and right answers in a replicate of the log for each copy of (classes, 5) rates.

    They are counted by the `kind` of each of the log's attempts, or without one by sequence. `stratum` is
    as for `Habits`.
    """
    habits = Habits.of(sequences, stratum)
    n_sequences = len(habits.first_cell)
    n_kinds = n_sequences if kind is None else kind.max() + 1
    kinds = np.zeros(0, np.int32) if kind is None else kind.astype(np.int32)
    class_index = sequences.class_index.astype(np.int32)
    at_once = max(1, _SEQUENCES_AT_ONCE // n_sequences)
    batches = [rates[start : start + at_once] for start in range(0, len(rates), at_once)]

    def count(task: tuple[Floats, np.random.SeedSequence]) -> Ints:
        copies, batch_seed = task
        rng = np.random.default_rng(batch_seed)
        wrong_and_right = np.zeros((len(copies), n_kinds, 2), np.int32)
        for copy, counts in zip(copies, wrong_and_right, strict=True):
            check_stop()
            replicate_once(habits, np.ascontiguousarray(copy), class_index, kinds, counts, rng)
        return np.array([wrong_and_right.sum(axis=2, dtype=np.int32), wrong_and_right[..., 1]])

    return np.concatenate(run_tasks(count, list(zip(batches, seed.spawn(len(batches)), strict=True)), label), 1)


def observed(sequences: Sequences) -> xr.Dataset:
    """The log itself, in the form of `replicate`."""
    starts = sequences.bounds[:-1]
    skill = labels(sequences.log.skills)[sequences.sequence_skill]
    return xr.Dataset(
        {
            "attempts": ("sequence", np.diff(sequences.bounds)),
            "right": ("sequence", np.add.reduceat(sequences.correct, starts, dtype=np.int64)),
        },
        {"sequence": np.arange(len(starts)), "sequence_skill": ("sequence", skill)},
    )


def _group(variables: dict[str, Floats], chains: int, unit: str) -> xr.Dataset:
    dims = ("chain", "draw", unit)
    group = xr.Dataset({name: (dims, v.reshape(chains, -1, v.shape[-1])) for name, v in variables.items()})
    return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in dims[:2]})
