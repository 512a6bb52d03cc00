"""The kernel in PyMC: a PyTensor Op, and the `BKTAnswers` distribution over it."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from knowtrace.models import kernel, likelihood
from knowtrace.models.likelihood import value_and_gradient
from knowtrace.models.practice import replay
from knowtrace.models.sequences import Sequences


class _LogLikelihood(Op):  # type: ignore[misc]
    """(rates, pairs, roots) to the log-likelihood and its gradient."""

    __props__ = ()

    def make_node(self, rates: Any, pairs: Any, roots: Any) -> Any:
        rates = pt.cast(rates, "float64")
        return Apply(self, [rates, pt.as_tensor(pairs), pt.as_tensor(roots)], [pt.dscalar(), rates.type()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        value, outputs[1][0] = value_and_gradient(*inputs)
        outputs[0][0] = np.asarray(value)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True, True], [False, False], [False, False]]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The BKT likelihood has no second derivative.")
        return [cotangents[0] * outputs[1], DisconnectedType()(), DisconnectedType()()]

    if not hasattr(Op, "pullback"):  # Its name in PyTensor 2, which Python 3.11 gets.
        L_op = pullback


@register_funcify_default_op_cache_key(_LogLikelihood)  # type: ignore[untyped-decorator]
def _compile(op: _LogLikelihood, **context: Any) -> tuple[Any, int]:
    def evaluate(rates: Any, pairs: Any, roots: Any) -> Any:
        value, gradient = value_and_gradient(rates, pairs, roots)
        return np.asarray(value), gradient

    # PyTensor keeps machine code on disk under this key, so it must change when the kernel does.
    sources = (__file__, kernel.__file__, likelihood.__file__)
    return numba_njit(evaluate), zlib.crc32(b"".join(Path(source).read_bytes() for source in sources))


def log_likelihood(rates: Any, pairs: Any, roots: Any) -> Any:
    """The differentiable log-likelihood of a plan, whose arrays may be `pm.Data`. `rates` is (classes, 5)."""
    return _LogLikelihood()(rates, pairs, roots)[0]


class _Planner(Op):  # type: ignore[misc]
    """Answers to their plan. Observed answers are constants, so PyTensor runs this once, as it compiles."""

    def __init__(self, sequences: Sequences) -> None:
        self.sequences = sequences

    def make_node(self, answers: Any) -> Any:
        return Apply(self, [pt.as_tensor(answers)], [pt.imatrix(), pt.imatrix()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = self.sequences.plan(inputs[0])


def BKTAnswers(
    name: str,
    sequences: Sequences,
    *,
    initial: Any,
    learn: Any,
    guess: Any,
    slip: Any,
    forget: Any = 0.0,
    **options: Any,
) -> Any:
    """The joint distribution of all the answers in `sequences`, with mastery summed out.

    Each probability is a scalar, or a vector with an entry for each row of `sequences.classes`. Your priors
    must keep guess + slip < 1. Other options go to PyMC: pass `observed=sequences.correct`. Random draws
    answer the same attempts again, with no stop rule.
    """
    shape = (len(sequences.classes),)
    rates = pt.stack([pt.broadcast_to(rate, shape) for rate in (initial, learn, forget, guess, slip)], axis=1)

    def logp(answers: Any, rates: Any) -> Any:
        return log_likelihood(rates, *_Planner(sequences)(answers))

    def random(rates: Any, rng: np.random.Generator, size: Any = None) -> Any:
        return replay(sequences, np.broadcast_to(rates, (*(size or ()), *rates.shape[-2:])), rng)

    return pm.CustomDist(
        name, rates, logp=logp, random=random, signature=f"(c,5)->({len(sequences.correct)})", dtype="int64", **options
    )
