"""One network, trained in minibatches until its loss on the validation students stops falling."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_expit
from sklearn.metrics import roc_auc_score

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.folds import hold_out
from knowtrace.datasets.log import Log
from knowtrace.inference.networks.optimiser import Optimiser, OptimiserState, compile_optimiser, with_suffix
from knowtrace.inference.parallel.checkpoints import Checkpoints, restore, store
from knowtrace.inference.parallel.threads import check_stop
from knowtrace.inference.settings import MOST_WEIGHTS, Training
from knowtrace.models.networks import traversal
from knowtrace.models.networks.batching import Lanes, Window
from knowtrace.models.networks.layers import Weights
from knowtrace.models.networks.model import Network
from knowtrace.models.networks.penalties import draw_sample
from knowtrace.models.networks.steps import Steps
from knowtrace.models.networks.traversal import Batch
from knowtrace.models.runtime.compilation import Floats, power_of_two
from knowtrace.models.runtime.jax_settings import single_precision

#: The columns of a run's history. All are per answer, and all but the first are on the validation students.
MEASURES = ("training_loss", "log_loss", "penalty", "auc")

#: The default batch is as large as leaves an epoch `_FEWEST_UPDATES`, within these limits.
_SMALLEST_BATCH = 256
_LARGEST_BATCH = 2048
_FEWEST_UPDATES = 32
#: The default patience is the longer of these.
_PATIENT_EPOCHS = 4
_PATIENT_UPDATES = 300
#: The share of training steps whose question is hidden, which teaches the network to predict unseen ones.
_HIDDEN_SHARE = 0.005
#: How far the log of a variational sd may have to move, from its start to its prior's.
_WIDENING = 4.0


class Run(NamedTuple):
    """All that training needs to go on.

    Attributes:
        best: The running average of the guide's parameters, at the best epoch.
        history: (epochs, MEASURES).
    """

    optimiser: OptimiserState
    best: Weights
    history: Floats

    def measure(self, name: str) -> Floats:
        """One of `MEASURES`, by epoch."""
        return self.history[:, MEASURES.index(name)]


@dataclass(frozen=True, eq=False)
class Trainer:
    """A log made ready for training. `Trainer.prepare` makes one.

    Attributes:
        variational: Whether the guide is a Normal for each weight, rather than a point.
        questions: Those that the training students answered.
    """

    model: Network
    variational: bool
    settings: Training
    seed: int
    questions: list[str]
    training: Lanes
    validation: Lanes | None

    @classmethod
    def prepare(cls, model: Network, log: Log, variational: bool, settings: Training, seed: int) -> "Trainer":
        model.check_log(log)
        training_log, validation_log = hold_out(log, settings.validation, seed) if settings.validation else (log, None)
        model.check_log(training_log)
        questions = list(training_log.labels(model.questions))
        n_weights = sum(math.prod(shape) for shape in model.shapes(len(questions)).values())
        if n_weights > MOST_WEIGHTS:
            raise DataError(
                f"This network has {n_weights:,} weights, and the limit is {MOST_WEIGHTS:,}. Lower its width."
            )
        steps = Steps.from_log(model, training_log, questions)
        batch_size = settings.batch or _default_batch_size(len(steps))
        training = Lanes.pack(steps, most_lanes=max(1, batch_size // settings.window), answers=batch_size)
        validation = None if validation_log is None else Lanes.pack(Steps.from_log(model, validation_log, questions))
        # Each run is given its alpha as data, so all alphas share their compiled code and their checkpoints' names.
        return cls(model.with_alpha(0.0), variational, settings, seed, questions, training, validation)

    @single_precision
    def train(self, alpha: float, report: Callable[[Run], None] | None, checkpoints: Checkpoints | None) -> Run:
        """Train from the last epoch that was kept, or else from random weights."""
        run = self.start()
        file = None if checkpoints is None else self._checkpoint_file(checkpoints, alpha)
        if file and (earlier := _restore_run(file, like=run)):
            if self._would_reach(earlier):
                run = earlier
            else:
                # That run went past this one's end, and stays for whoever asks for it again.
                file = None
        while self._goes_on(run):
            optimiser, loss = self.descend(run, alpha)
            run = self.conclude(run, optimiser, loss, alpha)
            if file:
                _store_run(file, run)
            if report:
                report(run)
        return run

    def start(self) -> Run:
        """A run of no epochs, at random weights."""
        # The batch only gives the optimiser its shapes.
        batch = self._batch(next(self.training.windows()), 0.0, np.random.default_rng(0))
        key = np.random.SeedSequence(self.seed).generate_state(2)
        # JAX would take seconds to compile these draws.
        rng = np.random.default_rng(key)
        weights: dict[str, Any] = {
            name: rng.normal(0, self.model.weights[name].start_sd, shape).astype(np.float32)
            for name, shape in self.model.shapes(len(self.questions)).items()
        }
        optimiser = self._optimiser().start(key, weights, batch, len(self.training))
        return Run(optimiser, optimiser.average, np.empty((0, len(MEASURES))))

    def descend(self, run: Run, alpha: float) -> tuple[OptimiserState, float]:
        """One pass over the training students, and its loss per answer."""
        update = self._optimiser().update
        rng = np.random.default_rng([self.seed, len(run.history)])
        unknown_question = len(self.questions)
        n_windows = len(self.training)
        optimiser = run.optimiser
        losses = []
        for window in self.training.windows(rng):
            check_stop()
            is_hidden = rng.random(window.step.shape) < _HIDDEN_SHARE
            window = window._replace(question=np.where(is_hidden, unknown_question, window.question))
            optimiser, loss = update(optimiser, self._batch(window, alpha, rng), n_windows)
            losses.append(loss)
        return optimiser, float(np.mean(losses)) / len(self.training.steps)

    def conclude(self, run: Run, optimiser: OptimiserState, loss: float, alpha: float) -> Run:
        """The run with one more epoch, validated."""
        if not np.isfinite(loss):
            raise DataError(f"Training {self.model.name} diverged. Lower learning_rate, or the penalty's strength.")
        validated = self._validate(with_suffix(optimiser.average, "mean"), alpha)
        longer = Run(optimiser, run.best, np.vstack([run.history, [loss, *validated]]))
        if self.best_epoch(longer) == len(longer.history):
            return longer._replace(best=optimiser.average)
        return longer

    @property
    def patience(self) -> int:
        return self.settings.patience or max(_PATIENT_EPOCHS, math.ceil(_PATIENT_UPDATES / len(self.training)))

    @property
    def first_eligible(self) -> int:
        """The first epoch that may be kept. The sds start narrow, and Adam widens them by its rate per update."""
        if not self.variational:
            return 1
        return math.ceil(_WIDENING / self.settings.learning_rate / len(self.training))

    def best_epoch(self, run: Run) -> int:
        """Counted from 1. Without validation students, or before any epoch is eligible, it is the last."""
        losses = run.measure("log_loss") + run.measure("penalty")
        eligible_losses = losses[self.first_eligible - 1 :]
        if np.isnan(eligible_losses).all():
            return len(run.history)
        return self.first_eligible + int(np.nanargmin(eligible_losses))

    def has_settled(self, run: Run) -> bool:
        """Whether the validation loss had stopped falling. Without one, whether the sds had time to widen."""
        if self.validation is None:
            return len(run.history) >= self.first_eligible
        return len(run.history) >= self.best_epoch(run) + self.patience

    def _goes_on(self, run: Run) -> bool:
        return len(run.history) < min(self.settings.epochs, self.best_epoch(run) + self.patience)

    def _would_reach(self, run: Run) -> bool:
        """Whether training from the start, under these limits, would have come as far as this run did."""
        return all(self._goes_on(run._replace(history=run.history[:epoch])) for epoch in range(len(run.history)))

    def _checkpoint_file(self, checkpoints: Checkpoints, alpha: float) -> Path:
        """A run may go on for longer than was first asked, so its limits are no part of its name."""
        without_limits = replace(self, settings=replace(self.settings, epochs=1, patience=1))
        return checkpoints.file(self.model.name, (without_limits, alpha))

    def _validate(self, weights: Weights, alpha: float) -> tuple[float, float, float]:
        """The validation students' log_loss, penalty and auc."""
        if self.validation is None:
            return np.nan, np.nan, np.nan
        logits, penalty = traversal.predictions(self.model, weights, self.validation, alpha)
        correct = self.validation.steps.correct
        log_loss = -log_expit(np.where(correct, logits, -logits)).mean(dtype=float)
        has_both_answers = correct.min() < correct.max()
        auc = roc_auc_score(correct, logits) if has_both_answers else np.nan
        return log_loss, penalty / len(correct), auc

    def _batch(self, window: Window, alpha: float, rng: np.random.Generator) -> Batch:
        sample = draw_sample(self.model.penalty(), window, len(self.questions), rng)
        return Batch(window, sample, self.training.steps.mixtures, float(alpha))

    def _optimiser(self) -> Optimiser:
        return compile_optimiser(self.model, len(self.questions), self.variational, self.settings.learning_rate)


def _default_batch_size(n_answers: int) -> int:
    # Rounding up to a power of two can double it.
    before_rounding = n_answers // (2 * _FEWEST_UPDATES)
    return min(_LARGEST_BATCH, power_of_two(max(_SMALLEST_BATCH, before_rounding)))


def _store_run(file: Path, run: Run) -> None:
    store(file, {f"leaf {number}": leaf for number, leaf in enumerate(jax.tree.leaves(run))})


def _restore_run(file: Path, like: Run) -> Run | None:
    """A file holds only arrays, so they are arranged as those of another run are."""
    arrays = restore(file)
    if arrays is None:
        return None
    run: Run = jax.tree.unflatten(jax.tree.structure(like), [arrays[f"leaf {number}"] for number in range(len(arrays))])
    return run
