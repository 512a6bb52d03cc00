"""DKT's layers: an LSTM. Its state is (2, units), the output and then the cell."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from knowtrace.models.networks.batching import Window
from knowtrace.models.networks.layers import Layers, Traversal, interactions, look_up
from knowtrace.models.networks.model import DKT
from knowtrace.models.networks.scan import Watched, scan_window

_OUTPUT, _CELL = range(2)
#: Added to the log-odds of keeping the cell, so that an untrained network remembers.
_KEEPING = 1.0


class DKTLayers(Layers[DKT]):
    """Each question reads the LSTM's output by weights that all questions share, plus weights of its own."""

    def initial_state(self) -> Array:
        return jnp.zeros((2, self.model.width), self.weights["recurrent"].dtype)

    def update(self, states: Array, question: ArrayLike, correct: ArrayLike, condition: ArrayLike) -> Array:
        return self._step(states, self._gate_inputs(question, correct, condition))

    def read_out(self, states: Array, question: ArrayLike, condition: ArrayLike) -> Array:
        return self._logit(states[..., _OUTPUT, :], question, condition)

    def read_out_all(self, states: Array, questions: ArrayLike, condition: ArrayLike) -> Array:
        return states[:, _OUTPUT] @ self._readers(questions).T + self._bias(questions, condition)

    def traverse(self, carried: Array, window: Window, watched: Watched, asked: Array) -> Traversal:
        """Only the recurrence is in the loop. The inputs and the read-out are computed for all steps at once."""
        scanned = scan_window(
            self._step,
            lambda states, _: states[:, None, _OUTPUT],
            carried=carried,
            initial=self.initial_state(),
            fresh=window.fresh,
            answers=self._gate_inputs(window.question, window.correct, window.condition),
            queries=None,
            watched=watched,
        )
        return Traversal.of(scanned, self._logit, asked)

    def _gate_inputs(self, question: ArrayLike, correct: ArrayLike, condition: ArrayLike) -> Array:
        """(..., gates * units): what each answer adds to the four gates."""
        to_gates = self.weights["input"].reshape(self.model.width, -1)
        table, row = interactions(self.weights, question, correct, condition)
        return look_up(lambda rows: rows @ to_gates + self.weights["gate_bias"].ravel(), table, row)

    def _step(self, states: Array, gate_inputs: Array) -> Array:
        recurrent = self.weights["recurrent"].reshape(self.model.width, -1)
        admit, keep, show, proposal = jnp.split(gate_inputs + states[..., _OUTPUT, :] @ recurrent, 4, axis=-1)
        cell = jax.nn.sigmoid(keep + _KEEPING) * states[..., _CELL, :] + jax.nn.sigmoid(admit) * jnp.tanh(proposal)
        output = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return jnp.stack([output, cell], axis=-2)

    def _logit(self, outputs: Array, question: ArrayLike, condition: ArrayLike) -> Array:
        return (outputs * self._readers(question)).sum(axis=-1) + self._bias(question, condition)

    def _readers(self, question: ArrayLike) -> Array:
        return self.weights["question_output"][jnp.asarray(question)] + self.weights["shared_output"]

    def _bias(self, question: ArrayLike, condition: ArrayLike) -> Array:
        return (
            self.weights["question_bias"][jnp.asarray(question)] + self.weights["output_bias"][jnp.asarray(condition)]
        )
