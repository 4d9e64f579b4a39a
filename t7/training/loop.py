"""The epochs of a run: learning, validating and saving."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from t7.errors import T7Error
from t7.evaluation import scores
from t7.evaluation.examples import Report
from t7.evaluation.judges import findings
from t7.evaluation.summary import Summary
from t7.loaders.saving import save
from t7.recipes.modes import mixes_samples, set_modes, set_training_mode
from t7.running.stages import Stages
from t7.runtime.module import Module
from t7.training import metrics
from t7.training.batches import Part, Reader, Stacker, batch_count
from t7.training.data import Data
from t7.training.passes import Passes
from t7.training.state import STORED_UNDER, Epoch, Files, State, Tally
from t7.training.tasks import FromPairs, Sample, Task, Verdict
from t7.training.updates import Updater, rate_factor

Progress = Callable[[str, int, int], None]
"""Gets the figures so far, how many of the run's steps are done, and how many there are."""

SECONDS_BETWEEN_SAVES = 300


@dataclass(kw_only=True)
class Loop:
    checkpoint: dict[Any, Any]
    """What the output holds, the model among it."""

    model: Module
    state: State
    data: Data
    task: Task
    passes: Passes
    stages: Callable[[], Stages]
    """Makes what `t7 eval` would run the model with, as it is now."""

    stacker: Stacker
    head: Sequence[Module]
    files: Files
    report: Report
    progress: Progress | None

    def __post_init__(self) -> None:
        self.settings = self.state.settings
        self.reader = Reader(self.task, self.report)
        self.updater = Updater(self.model, self.head, self.state, self.task.caution)
        self.saved_at = time.monotonic()
        self.has_split = False

    def run(self) -> None:
        history, epochs = self.state.history, self.settings.epochs
        if self.state.epochs_done >= epochs:
            self._write_figures()
            self.report(
                f"all {self.state.epochs_done} epochs are done; a higher --epochs adds more"
            )
            return
        self.report(self.updater.describe())
        if self.data.validation and not history:
            history.append(Epoch(0, **self._validate()))
            self.report(f"before: {metrics.describe(history[0], self.task.score_name)}")
        for number in range(self.state.epochs_done + 1, epochs + 1):
            figures = self._train(number)
            epoch = Epoch(number, *figures, **self._validate() or _counts(self.state.tally))
            history.append(epoch)
            self.state.batches, self.state.tally = 0, Tally()
            self._save(is_best=self.state.best() is epoch)
            self._write_figures()
            self.report(f"epoch {number}/{epochs}: {metrics.describe(epoch, self.task.score_name)}")
        if history[0].merit > self.state.best().merit:
            self.report("the model validated better before training; try a lower --learning-rate")

    def replace_lost_best(self) -> None:
        self.state.lose_best()
        self.report(
            f"{self.files.best} no longer holds the run's best model, "
            f"so it gets the best from epoch {self.state.first_kept} on"
        )
        self._save(is_best=self.state.has_best)

    def _train(self, number: int) -> tuple[float, float]:
        settings, state, size = self.settings, self.state, self.stacker.batch_size
        per_epoch = batch_count(len(self.data.training), size)
        steps, seed = settings.epochs * per_epoch, (settings.seed, number)
        set_training_mode(self.model)
        for batch in self.reader.batches(self.data.training, size, seed, state.batches):
            step = (number - 1) * per_epoch + state.batches
            self._seed_layers(step + 1)
            if batch:
                self._note_splitting(batch)
                self._learn(batch, rate_factor(settings.schedule, step, steps))
            state.batches += 1
            if time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES:
                self._save_state()
                set_training_mode(self.model)
            if self.progress and batch:
                means = self._means(state.tally, "training")
                so_far = metrics.figures(*means, self.task.score_name)
                self.progress(f"epoch {number}/{settings.epochs}: {so_far}", step + 1, steps)
        return self._means(state.tally, "training")

    def _learn(self, batch: Sequence[Sample], rate_factor: float) -> None:
        for part in self.stacker.parts(batch):
            verdict = self.task.judge(self.passes.forward(part.input), part.samples)
            if not math.isfinite(verdict.loss):
                self._diverged("the loss")
            self.passes.backward(verdict.gradient * part.share)
            _add(self.state.tally, part, verdict)
            del verdict  # Its gradient would take room from the next pass.
        if not self.updater.are_gradients_finite():
            self._diverged("a gradient")
        self.updater.step(rate_factor)

    def _note_splitting(self, batch: Sequence[Sample]) -> None:
        alike = [sample for sample in batch if sample.size == batch[0].size]
        if not self.has_split and (passes := self.stacker.pass_count(alike)) > 1:
            self.has_split = True
            most = batch_count(len(alike), passes)
            self.report(
                f"to stay within --memory {self.settings.memory:g} GB, a step of {len(alike)} "
                f"goes in {passes} passes of up to {most}"
                + ("; batch statistics are those of a pass" if self._learns_statistics() else "")
            )

    def _learns_statistics(self) -> bool:
        layers = self.model.listModules()
        return any(one.train_effect == "batch_statistics" and not one.frozen for one in layers)

    def _validate(self) -> dict[str, Any]:
        """The fields of an Epoch that validation gives."""
        if not self.data.validation:
            return {}
        set_modes(self.model, self.task.recipe)
        self._seed_layers(0)
        singly = self.data.has_pairs or mixes_samples(self.model)
        size, tally = 1 if singly else self.stacker.batch_size, Tally()
        for batch in self.reader.batches(self.data.validation, size, None):
            for part in self.stacker.parts(batch):
                _add(tally, part, self.task.judge(self.passes.predict(part.input), part.samples))
        if not math.isfinite(tally.loss):
            self._diverged("the validation loss")
        loss, score = self._means(tally, "validation")
        fields = {"val_loss": loss, "val_score": score} | _counts(tally)
        if isinstance(self.task, FromPairs):
            return fields if self.state.scores_pieces else fields | self._score_whole(self.task)
        if self.settings.balance and tally.counts is not None:
            fields["val_mean_recall"] = scores.mean_recall(tally.counts)
        return fields

    def _score_whole(self, task: FromPairs) -> dict[str, Any]:
        """The loss is of each pair's middle, but the score is that of `t7 eval`."""
        examples = [one for one in self.data.validation if one.input not in self.reader.skipped]
        self.model.evaluate()  # The stages set the recipe's modes themselves.
        summary = Summary(task.whole_judge(), self.report)
        summary.add_all(examples, findings(self.stages(), summary.judge, examples))
        self.reader.skipped |= summary.skipped
        evaluation = summary.evaluation()
        if evaluation.psnr is not None:
            return {"val_score": evaluation.psnr}
        return {"val_score": evaluation.mean_iou, "counts": summary.counts()}

    def _means(self, tally: Tally, part: str) -> tuple[float, float]:
        if not tally.count:
            raise T7Error(f"none of the {part} examples can be used")
        loss, score = tally.means()
        is_of_set = self.task.score_name == "iou" and not self.state.scores_pieces
        if is_of_set and tally.counts is not None:
            score = scores.mean_iou(tally.counts)
        return loss, score

    def _seed_layers(self, step: int) -> None:
        self.passes.seed(self.settings.seed << 64 | step)

    def _save(self, is_best: bool) -> None:
        """The state goes first: after a death between the two, it holds the best weights."""
        if is_best:
            self.state.note_best(self.model)
        self._save_state()
        if is_best:
            save(self.files.best, self.checkpoint)

    def _write_figures(self) -> None:
        metrics.write_table(self.files.metrics, self.state.history, self.task.score_name)
        metrics.draw_curve(self.files.curve, self.state.history, self.task.score_name)

    def _save_state(self) -> None:
        self.model.evaluate()
        save(self.files.last, self.checkpoint | {STORED_UNDER: self.state.to_table()})
        self.saved_at = time.monotonic()

    def _diverged(self, what: str) -> NoReturn:
        done = self.state.epochs_done
        kept = f"{self.files.best} holds the best model so far"
        kept = kept if self.state.has_best else "no model was written"
        raise T7Error(
            f"{what} is not finite in epoch {done + 1}, so training stopped; {kept}. "
            f"Try --learning-rate {self.updater.safer_rate():.1g} or less, "
            "and check that the recipe scales pictures as the model expects"
        )


def _add(tally: Tally, part: Part, verdict: Verdict) -> None:
    copies = len(part.samples) // part.examples
    counts = None if verdict.counts is None else verdict.counts // copies
    tally.add(part.examples, verdict.loss, verdict.score, counts)


def _counts(tally: Tally) -> dict[str, Any]:
    return {} if tally.counts is None else {"counts": tally.counts}
