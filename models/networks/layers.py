"""What a network computes: an initial state, an update and a read-out. All else follows from those three."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from knowtrace.models.networks.batching import Window
from knowtrace.models.networks.model import Network
from knowtrace.models.networks.scan import Scanned, Watched, scan_window
from knowtrace.models.networks.steps import Mixtures

Weights = Mapping[str, Array]
NetworkKind = TypeVar("NetworkKind", bound=Network)


class Traversal(NamedTuple):
    """A window, taken through its answers while each step is asked some questions.

    Attributes:
        last_states: (lanes, ...): the states after the window.
        watched_states: (watched, ...): the state before each watched step.
        before, after: From a condition to the (steps, lanes, asked) log-odds, on either side of each answer.
    """

    last_states: Array
    watched_states: Array
    before: Callable[[ArrayLike], Array]
    after: Callable[[ArrayLike], Array]

    @classmethod
    def of(cls, scanned: Scanned, logit: Callable[[Array, Array, ArrayLike], Array], asked: Array) -> "Traversal":
        """`logit` takes what the scan read from the states, the `asked` questions, and a condition."""
        before = partial(logit, scanned.before, asked)
        after = partial(logit, scanned.after, asked)
        return cls(scanned.last_states, scanned.watched_states, before, after)


class WindowPrediction(NamedTuple):
    """As a `Traversal`, with only the (steps, lanes) log-odds that each step's answer is right, given earlier ones."""

    last_states: Array
    watched_states: Array
    logits: Array


class Layers(ABC, Generic[NetworkKind]):
    """A network's arithmetic in JAX, at given weights. A subclass writes the three abstract methods.

    A state is one array of any shape. `states` has further axes in front, for students or steps. Those broadcast with
    `question`, `correct` and `condition`, which are integers that index the weights' axes `question`, `answer` and
    `condition`. The other methods follow from the three. Override them only to be faster.

    Attributes:
        weights: The arrays that the model declares. Those by question may have further rows: see `layers_of`.
        n_questions: How many questions the network knows.
    """

    def __init__(self, model: NetworkKind, weights: Weights, n_questions: int) -> None:
        self.model = model
        self.weights = weights
        self.n_questions = n_questions

    @abstractmethod
    def initial_state(self) -> Array:
        """A new student's state."""

    @abstractmethod
    def update(self, states: Array, question: ArrayLike, correct: ArrayLike, condition: ArrayLike) -> Array:
        """The states after one answer each."""

    @abstractmethod
    def read_out(self, states: Array, question: ArrayLike, condition: ArrayLike) -> Array:
        """The log-odds of a right answer, to one question for each state."""

    def read_out_all(self, states: Array, questions: ArrayLike, condition: ArrayLike) -> Array:
        """(states, questions): the log-odds for each of `questions` in each state. `condition` broadcasts to that."""
        return self.read_out(states[:, None], questions, condition)

    def concepts(self) -> Array | None:
        """(questions, concepts): each known question's shares of the network's latent concepts, if it has any."""
        return None

    def new_students(self, count: int) -> Array:
        """So many initial states."""
        initial = self.initial_state()
        return jnp.broadcast_to(initial, (count, *initial.shape))

    def around_first_answer(self, questions: ArrayLike, correct: int) -> tuple[Array, Array]:
        """For each question, a new student's log-odds on it, before and after answering it."""
        no_repeat = 0
        initial = self.initial_state()
        updated = self.update(initial, questions, correct, no_repeat)
        return self.read_out(initial, questions, no_repeat), self.read_out(updated, questions, no_repeat)

    def traverse(self, carried: Array, window: Window, watched: Watched, asked: Array) -> Traversal:
        """Take the lanes' `carried` states through a window. `asked` is (steps, lanes, asked) questions."""
        scanned = scan_window(
            lambda states, answer: self.update(states, *answer),
            lambda states, _: states[:, None],
            carried=carried,
            initial=self.initial_state(),
            fresh=window.fresh,
            answers=(window.question, window.correct, window.condition),
            queries=None,
            watched=watched,
        )
        return Traversal.of(scanned, self.read_out, asked)

    def predict_window(self, carried: Array, window: Window, watched: Watched) -> WindowPrediction:
        """`traverse`, asking each step only its own question. Training differentiates this."""
        traversal = self.traverse(carried, window, watched, asked=jnp.asarray(window.question)[..., None])
        logits = traversal.before(window.condition[..., None])
        return WindowPrediction(traversal.last_states, traversal.watched_states, logits[..., 0])


def layers_of(model: Network, weights: Weights, mixtures: Mixtures | None = None) -> Layers[Any]:
    """A model's layers at these weights.

    A response with several questions has the mean of their embeddings. So every array by question gains a row for each
    of the `mixtures`, and the layers take such a response as one more question.
    """
    extended = dict(weights)
    if mixtures is not None and len(mixtures.sizes):
        for name in model.embeddings:
            sums = jax.ops.segment_sum(weights[name][mixtures.question], mixtures.owner, len(mixtures.sizes))
            extended[name] = jnp.concatenate([weights[name], (sums.T / mixtures.sizes).T])
    return model.layers()(model, extended, count_questions(model, weights))


def count_questions(model: Network, weights: Weights) -> int:
    """How many questions these weights know. An embedding's last row is for any other."""
    return len(weights[model.embeddings[0]]) - 1


def look_up(layer: Callable[[Array], Array], table: Array, rows: ArrayLike) -> Array:
    """`layer(table[rows])`, computed on whichever is smaller: the table, or the rows asked for."""
    rows = jnp.asarray(rows)
    return layer(table)[rows] if len(table) < rows.size else layer(table[rows])


def interactions(
    weights: Weights, question: ArrayLike, correct: ArrayLike, condition: ArrayLike
) -> tuple[Array, Array]:
    """A table with an embedding for each question, condition and answer, and the row in it of each of these answers."""
    embeddings = weights["interaction_embedding"][:, None] + weights["answer_embedding"]
    _, n_conditions, n_answers, width = embeddings.shape
    row = (jnp.asarray(question) * n_conditions + condition) * n_answers + correct
    return embeddings.reshape(-1, width), row
