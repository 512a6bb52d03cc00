"""DKVMN's layers. Its state is a memory of (slots, features), which each question reads and writes by its attention."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from knowtrace.models.networks import memory
from knowtrace.models.networks.batching import Window
from knowtrace.models.networks.layers import Layers, Traversal, Weights, WindowPrediction, interactions, look_up
from knowtrace.models.networks.memory import Gates
from knowtrace.models.networks.model import DKVMN
from knowtrace.models.networks.scan import Watched, places_among, scan_window
from knowtrace.models.runtime.jax_callbacks import on_cpu

#: With more (memory, question) cells, the summary would leave the processor's cache, so its units are added in turn.
_CACHED_CELLS = 1 << 13


class DKVMNLayers(Layers[DKVMN]):
    """An answer erases part of the slots that its question attends to, and adds to them.

    A prediction reads those slots, and passes the reading and the question through one hidden layer, the summary.
    """

    def initial_state(self) -> Array:
        return self.weights["initial_memory"]

    def update(self, states: Array, question: ArrayLike, correct: ArrayLike, condition: ArrayLike) -> Array:
        return memory.write(states, self.gates(question, correct, condition))

    def read_out(self, states: Array, question: ArrayLike, condition: ArrayLike) -> Array:
        return self._logit(memory.read(states, self.attention(question)), question, condition)

    def concepts(self) -> Array:
        return self.attention(jnp.arange(self.n_questions))

    def attention(self, question: ArrayLike) -> Array:
        """(..., slots): each question's concept weights."""
        keys = self.weights["keys"]
        return look_up(lambda rows: jax.nn.softmax(rows @ keys.T), self.weights["question_embedding"], question)

    def gates(self, question: ArrayLike, correct: ArrayLike, condition: ArrayLike) -> Gates:
        """What each answer does to memory, less any part that the model's `write` leaves out."""
        gates = self._whole_gates(question, correct, condition)
        if self.model.write == "add":
            return gates._replace(erase=jnp.zeros_like(gates.erase))
        if self.model.write == "erase":
            return gates._replace(add=jnp.zeros_like(gates.add))
        return gates

    def read_out_all(self, states: Array, questions: ArrayLike, condition: ArrayLike) -> Array:
        """Memory is projected first, so that each question costs one small read."""
        attention = self.attention(questions).T

        def contribution(projected: Array, query: Array, bias: Array, output: Array) -> Array:
            """Of one unit of the summary, to the (states, questions) log-odds."""
            return output * jnp.tanh(projected @ attention + query + bias)

        terms = (states @ self.weights["read"], self._query(questions), self._bias(condition), self.weights["output"])
        by_unit = [jnp.moveaxis(term, -1, 0) for term in terms]
        intercept = jnp.full((len(states), attention.shape[1]), self.weights["output_bias"])
        if intercept.size <= _CACHED_CELLS:
            return intercept + jax.vmap(contribution)(*by_unit).sum(axis=0)
        logits, _ = jax.lax.scan(lambda total, unit: (total + contribution(*unit), None), intercept, by_unit)
        return logits

    def traverse(self, carried: Array, window: Window, watched: Watched, asked: Array) -> Traversal:
        """A memory is large, so the loop keeps only its readings. The gates and the summary are computed outside it."""
        scanned = scan_window(
            memory.write,
            lambda memories, attention: memory.read(memories[:, None], attention),
            carried=carried,
            initial=self.initial_state(),
            fresh=window.fresh,
            answers=self.gates(window.question, window.correct, window.condition),
            queries=self.attention(asked),
            watched=watched,
        )
        return Traversal.of(scanned, self._logit, asked)

    def predict_window(self, carried: Array, window: Window, watched: Watched) -> WindowPrediction:
        """On a CPU a compiled kernel replaces the loop. It works lane by lane, so its arrays are (lanes, steps)."""
        if not on_cpu():
            return super().predict_window(carried, window, watched)
        question = window.question.T
        condition = window.condition.T
        gates = self.gates(question, window.correct.T, condition)
        places = places_among(watched, window.fresh.shape)
        last_states, readings, watched_states = memory.run_on_cpu(
            carried, self.initial_state(), gates, window.fresh.T, places.T, len(watched)
        )
        return WindowPrediction(last_states, watched_states, self._logit(readings, question, condition).T)

    def _whole_gates(self, question: ArrayLike, correct: ArrayLike, condition: ArrayLike) -> Gates:
        table, row = interactions(self.weights, question, correct, condition)
        erase = look_up(lambda rows: jax.nn.sigmoid(rows @ self.weights["erase"]), table, row)
        add = look_up(lambda rows: jnp.tanh(rows @ self.weights["add"]), table, row)
        return Gates(self.attention(question), erase, add)

    def _logit(self, readings: Array, question: ArrayLike, condition: ArrayLike) -> Array:
        """The log-odds of a right answer, from what its question read."""
        summary = jnp.tanh(readings @ self.weights["read"] + self._query(question) + self._bias(condition))
        return summary @ self.weights["output"] + self.weights["output_bias"]

    def _query(self, question: ArrayLike) -> Array:
        return look_up(lambda rows: rows @ self.weights["query"], self.weights["question_embedding"], question)

    def _bias(self, condition: ArrayLike) -> Array:
        biases = self.weights["summary_bias"]
        return biases[jnp.asarray(condition)] if self.model.templates else biases[0]


class MonotoneLayers(DKVMNLayers):
    """Memory lies in [-1, 1], a right answer moves it towards 1, and no weight from it to a prediction is negative."""

    def __init__(self, model: DKVMN, weights: Weights, n_questions: int) -> None:
        constrained = {
            "initial_memory": jnp.tanh(weights["initial_memory"]),
            # Weights of one sign cannot cancel, so a dense layer would show every unit the same blur of all features.
            "read": 1.5 * jnp.eye(model.width) + 0.05 * jnp.abs(weights["read"]),
            "output": jnp.abs(weights["output"]),
        }
        super().__init__(model, {**weights, **constrained}, n_questions)

    def _whole_gates(self, question: ArrayLike, correct: ArrayLike, condition: ArrayLike) -> Gates:
        keys = self.weights["write_keys"]
        # (..., answers, slots)
        match = look_up(lambda rows: jnp.tensordot(rows, keys, (-1, -1)), self.weights["question_embedding"], question)
        is_right = jnp.asarray(correct)[..., None] == 1
        reach = jax.nn.sigmoid(jnp.where(is_right, match[..., 1, :], match[..., 0, :]) - 1)
        gates = super()._whole_gates(question, correct, condition)
        # The write is a step towards 1 after a right answer, and towards the plain network's `add` after a wrong one.
        target = jnp.where(is_right, 1, gates.add)
        return gates._replace(add=gates.erase * target, reach=reach)
