"""The likelihood in PyMC: PyTensor Ops over the compiled kernel, and the `BKTAnswers` distribution."""

import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from knowtrace.models.bkt.log_density import density_of_rates, rates_target, vector_values, weighted_gradient
from knowtrace.models.bkt.packing import frozen
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.hmm.random_answers import replay
from knowtrace.models.runtime.compilation import as_read_only, inlined


class _KernelOp(Op):  # type: ignore[misc]
    """A compiled function of a position, and then of a packed target's two arrays."""

    __props__ = ()

    def _inputs(self, position: Any, *others: Any) -> list[Any]:
        return [pt.cast(position, "float64"), *map(pt.as_tensor, others)]

    def _arguments(self, inputs: list[Any]) -> tuple[Any, ...]:
        position, ints, floats, *others = inputs
        return position.copy(), *frozen(ints.view(), floats.view()), *(other.copy() for other in others)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[position == 0] * len(node.outputs) for position in range(len(node.inputs))]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        others = [DisconnectedType()() for _ in inputs[1:]]
        return [self._position_gradient(inputs, outputs, cotangents), *others]

    def _position_gradient(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> Any:
        raise NotImplementedError("The BKT likelihood has no second derivative.")

    if not hasattr(Op, "pullback"):  # Its name in PyTensor 2, which Python 3.11 gets.
        L_op = pullback


class _LogDensity(_KernelOp):
    """The log-likelihood of a `rates_target`, and its gradient."""

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, self._inputs(*inputs), [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        rates, ints, _ = self._arguments(inputs)
        value, gradient = density_of_rates(rates, ints)
        outputs[0][0] = np.asarray(value)
        outputs[1][0] = gradient

    def _position_gradient(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> Any:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return super()._position_gradient(inputs, outputs, cotangents)
        return cotangents[0] * outputs[1]


class _VectorValues(_KernelOp):
    """Such as the log-likelihood of each distinct sequence."""

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, self._inputs(*inputs), [pt.dvector()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = vector_values(*self._arguments(inputs))

    def _position_gradient(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> Any:
        return _WeightedGradient()(*inputs, cotangents[0])


class _WeightedGradient(_KernelOp):
    """The gradient of a weighted sum of those."""

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, self._inputs(*inputs), [pt.dvector()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = weighted_gradient(*self._arguments(inputs))


@cache
def _source_key() -> int:
    """PyTensor keeps machine code on disk under a key, which must change when the densities do."""
    sources = sorted(
        path for folder in ("bkt", "hmm", "runtime") for path in (Path(__file__).parent / folder).rglob("*.py")
    )
    return zlib.crc32(b"".join(path.read_bytes() for path in [Path(__file__), *sources]))


@inlined
def _frozen(array: Any) -> Any:
    """With the type for which the densities are compiled already."""
    return as_read_only(np.ascontiguousarray(array))


@register_funcify_default_op_cache_key(_LogDensity)  # type: ignore[untyped-decorator]
def _compile_log_density(op: Op, **context: Any) -> tuple[Any, int]:
    def evaluate(position: Any, ints: Any, floats: Any) -> Any:
        value, gradient = density_of_rates(position.copy(), _frozen(ints))
        return np.asarray(value), gradient

    return numba_njit(evaluate), _source_key()


@register_funcify_default_op_cache_key(_VectorValues)  # type: ignore[untyped-decorator]
def _compile_vector_values(op: Op, **context: Any) -> tuple[Any, int]:
    def evaluate(rates: Any, ints: Any, floats: Any) -> Any:
        return vector_values(rates.copy(), _frozen(ints), _frozen(floats))

    return numba_njit(evaluate), _source_key()


@register_funcify_default_op_cache_key(_WeightedGradient)  # type: ignore[untyped-decorator]
def _compile_weighted_gradient(op: Op, **context: Any) -> tuple[Any, int]:
    def evaluate(rates: Any, ints: Any, floats: Any, weights: Any) -> Any:
        return weighted_gradient(rates.copy(), _frozen(ints), _frozen(floats), weights.copy())

    return numba_njit(evaluate), _source_key()


def log_density_op(position: Any, ints: Any, floats: Any) -> Any:
    """The differentiable log-likelihood of a `rates_target`, whose arrays may be symbolic."""
    return _LogDensity()(position, ints, floats)[0]


def vector_values_op(position: Any, ints: Any, floats: Any) -> Any:
    """The differentiable `vector_values` of a packed target."""
    return _VectorValues()(position, ints, floats)


class _Planner(Op):  # type: ignore[misc]
    """Answers to their target, and to each sequence's root in it. PyTensor runs this once for observed answers."""

    def __init__(self, sequences: Sequences) -> None:
        self.sequences = sequences

    def make_node(self, answers: Any) -> Any:
        return Apply(self, [pt.as_tensor(answers)], [pt.ivector(), pt.dvector(), pt.ivector()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        plan, root_of_sequence = self.sequences.plan(inputs[0])
        for output, array in zip(outputs, (*rates_target(plan), root_of_sequence), strict=True):
            output[0] = array


def BKTAnswers(
    name: str,
    sequences: Sequences,
    *,
    initial: Any,
    learn: Any,
    guess: Any,
    slip: Any,
    forget: Any = 0.0,
    by_student: bool = False,
    **options: Any,
) -> Any:
    """The joint distribution of all the answers in `sequences`, with mastery summed out.

    Each probability is a scalar, or a vector with an entry for each row of `sequences.classes`. Your priors
    must keep guess + slip < 1. With `by_student`, the log-probability has a term for each student, as `az.loo` needs,
    and takes about half as long again. Other options go to PyMC: pass `observed=sequences.correct`. Random draws
    answer the same attempts again, with no stop rule.
    """
    shape = (len(sequences.classes),)
    rates = pt.stack([pt.broadcast_to(rate, shape) for rate in (initial, learn, forget, guess, slip)], axis=1)

    def logp(answers: Any, rates: Any) -> Any:
        ints, floats, root_of_sequence = _Planner(sequences)(answers)
        if not by_student:
            return log_density_op(rates.ravel(), ints, floats)
        by_sequence = vector_values_op(rates.ravel(), ints, floats)[root_of_sequence]
        return pt.zeros(sequences.n_students)[sequences.sequence_student].inc(by_sequence)

    def random(rates: Any, rng: np.random.Generator, size: Any = None) -> Any:
        return replay(sequences, np.broadcast_to(rates, (*(size or ()), *rates.shape[-2:])), rng)

    signature = f"(c,5)->({len(sequences.correct)})"
    return pm.CustomDist(
        name, rates, logp=logp, random=random, signature=signature, dtype="int64", class_name="BKTAnswers", **options
    )
