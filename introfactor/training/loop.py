"""Start or resume a run, and step it until it is finished or told to stop. It does not know which task it runs."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from itertools import chain

import torch
from torch import Tensor

from introfactor.config import Config
from introfactor.console import say
from introfactor.errors import UserError
from introfactor.parallel.groups import all_ranks
from introfactor.parallel.world import World
from introfactor.runs import Progress, Run, checkpoints, history
from introfactor.tasks.task import Task, build_task
from introfactor.training.allocator import keep_freed_memory
from introfactor.training.engine import Engine
from introfactor.training.prefetch import prefetched
from introfactor.training.reporting import Reporter, peak_memory


@dataclass
class Position:
    """Where a run stands. The batches, the schedule and the cache resets all follow from the step."""

    fingerprint: str
    step: int = 0
    best: float | None = None
    best_step: int | None = None
    stale: int = 0
    """Validations since the best."""
    scores: dict[str, float] = field(default_factory=dict)
    """Of the latest validation."""
    validating: bool = False
    """This step's validation is still to come. It may be long, so the step is saved first, and a stop does not wait."""


def train(config: Config, world: World, should_stop: Callable[[], bool] = lambda: False) -> bool:
    """True when the run is finished; False when any rank's `should_stop` ended it early, with a checkpoint."""
    config.check_ranks(world.size)
    run = Run(config.run_dir)
    with ExitStack() as held:
        world.once(lambda: run.check_resumable(config))
        world.once(lambda: held.enter_context(run.lock()))
        world.once(lambda: run.check_resumable(config))  # Again, in case another job came and went meanwhile.
        return Trainer(config, world, run, build_task(config, world)).train(should_stop)


class Trainer:
    engine: Engine
    reporter: Reporter
    """On the first rank only."""

    def __init__(self, config: Config, world: World, run: Run, task: Task) -> None:
        self.config, self.world, self.run, self.task = config, world, run, task
        self.checkpoint = history.newest_intact(run, world)
        self.position = Position(**self.checkpoint.state) if self.checkpoint else Position(task.fingerprint)
        if self.position.fingerprint != task.fingerprint:
            raise UserError(
                f"{run.folder} was trained on other data than {config.data.path} holds now. "
                "Choose another run_dir, or restore the data to resume."
            )

    def train(self, should_stop: Callable[[], bool]) -> bool:
        if self._is_finished():
            if self.world.is_first:
                self._record(self._progress("finished"), with_config=False)
                longer = "train.steps" if self.position.step >= self.task.steps else "train.patience"
                say(f"{self.run.folder} is already finished, at step {self.position.step:,}. Raise {longer} to go on.")
            return True

        keep_freed_memory()
        self.engine = Engine(self.task, self.config, self.world)
        if self.checkpoint:
            self.engine.load(self.checkpoint)
            for name, (tensor, placement) in self.task.state().items():
                self.checkpoint.read_into(tensor, name, placement.index)
        else:
            self.engine.start()
        self._write(self._open)
        try:
            self._run_steps(should_stop)
        except BaseException:
            if self.world.is_first:
                with suppress(OSError):  # A full disk must not hide the first error.
                    self.reporter.close("failed", self.position.step)
            raise
        finished = self._is_finished()
        self._write(lambda: self._close(finished))
        return finished

    def _is_finished(self) -> bool:
        position, patience = self.position, self.config.train.patience or math.inf
        return not position.validating and (position.step >= self.task.steps or position.stale >= patience)

    def _run_steps(self, should_stop: Callable[[], bool]) -> None:
        settings, position, task = self.config.train, self.position, self.task
        steps = range(position.step + 1, task.steps + 1)
        eval_every = settings.eval_every or task.eval_every or max(100, task.steps // 20)
        # A loss or norm that is not finite stays in this sum, so the host need not look at every step.
        self._health = torch.zeros(2, device=self.world.device)
        self._line_time, self._line_step = time.perf_counter(), position.step
        if position.validating:
            self._validate()
            if self._is_finished():
                return
        with closing(prefetched(task.batch, steps, self.world.device)) as batches:  # type: ignore[type-var]
            for step, batch in zip(steps, batches, strict=True):
                stop_vote = self.world.vote(should_stop())
                with self._profiled() if step == settings.profile_step else nullcontext():
                    task.before_step(step)
                    result = self.engine.step(batch, task.learning_rate(step))
                self._health += result.sqrt()  # The root of ZeRO's −1 is NaN.
                position.step = step

                last, stopping = step == task.steps, stop_vote()
                if last or step % settings.log_every == 0:
                    self._log(result)
                position.validating = last or step % eval_every == 0
                asked = step % settings.checkpoint_every == 0 or step in settings.keep_steps
                if asked or stopping or position.validating:
                    self._save()
                if position.validating and not stopping:
                    self._validate()
                if stopping or self._is_finished():
                    break

    def _check_health(self) -> None:
        if not all_ranks(self.world).total(self._health).isfinite().all():
            raise UserError(
                f"The loss or its gradient stopped being finite, at step {self.position.step:,} or just before. "
                "Nothing was saved since. Try a lower train.learning_rate, in a new run_dir."
            )

    def _log(self, result: Tensor) -> None:
        self._check_health()
        step = self.position.step
        loss, grad_norm = (all_ranks(self.world).total(result) / self.world.size).tolist()
        seconds = self._seconds_since_line()
        per_step, self._line_step = seconds / (step - self._line_step), step
        line = {"step": step, "loss": loss, "grad_norm": grad_norm, "seconds": seconds}
        line |= {"learning_rate": self.task.learning_rate(step), "peak_memory": peak_memory(self.world.device)}
        line |= self.task.report(step, per_step, self.engine.read_parameter)
        if self.world.is_first:
            with self._disk_errors():
                self.reporter.trained(line, per_step)

    def _validate(self) -> None:
        """Validate the step just saved, and add the result to its checkpoint."""
        position, task = self.position, self.task
        self._line_time, self._line_step = time.perf_counter(), position.step
        position.scores = self.world.gather(task.validate(self.engine.model))[0]  # So that all ranks decide alike.
        if position.scores:
            value, sign = position.scores[task.metric], 1 if task.higher_is_better else -1
            if not math.isfinite(value):
                raise UserError(f"The validation {task.metric} at step {position.step:,} is not finite.")
            improved = position.best is None or sign * value > sign * position.best
            position.stale = 0 if improved else position.stale + 1
            if improved:
                position.best, position.best_step = value, position.step
            line = {"step": position.step, **{f"valid_{name}": score for name, score in position.scores.items()}}
            line["seconds"] = self._seconds_since_line()
            self._write(lambda: self.reporter.validated(line, improved))
        position.validating = False
        self._write(lambda: checkpoints.replace_state(self.run.checkpoint_folder(position.step), asdict(position)))
        self._prune()

    def _save(self) -> None:
        self._check_health()
        self._write(lambda: self.reporter.flush())
        own = (checkpoints.Piece(name, *piece) for name, piece in self.task.state().items())
        folder = self.run.checkpoint_folder(self.position.step)
        checkpoints.write(folder, chain(self.engine.pieces(), own), asdict(self.position), self.world)
        self._prune()

    def _prune(self) -> None:
        settings = self.config.train
        self._write(lambda: history.prune(self.run, settings.keep_last, settings.keep_steps))

    def _seconds_since_line(self) -> float:
        before, self._line_time = self._line_time, time.perf_counter()
        return self._line_time - before

    def _progress(self, state: str) -> Progress:
        position, task = self.position, self.task
        return Progress(
            state, position.step, max(task.steps, position.step), None, task.metric, position.best, position.best_step
        )

    def _record(self, progress: Progress, with_config: bool) -> None:
        if progress != self.run.progress():
            self.run.write_progress(progress)
        if with_config:
            self.run.write_config(self.config)

    def _open(self) -> None:
        run, step = self.run, self.position.step
        self._record(self._progress("running"), with_config=True)
        if step == 0:
            shutil.rmtree(run.data_folder, ignore_errors=True)
        if not run.data_folder.exists():
            self.task.keep_data(run.data_folder)
        history.set_aside_after(run, step)
        self.reporter = Reporter(run, self._progress("running"), self.position.validating)
        ranks = f"{self.world.size} {self.world.device.type.upper()} rank{'s' * (self.world.size > 1)}"
        self.reporter.say(f"{self.task.summary}, on {ranks}.")
        self.reporter.say(
            f"{f'Resuming after step {step:,} of' if step else 'Training'} {self.task.steps:,} steps in {run.folder}"
        )

    def _close(self, finished: bool) -> None:
        position = self.position
        self.reporter.close("finished" if finished else "stopped", position.step)
        best = (
            f" Best validation {self.task.metric}: {position.best:.4f}, at step {position.best_step:,}."
            if position.best_step
            else ""
        )
        if not finished:
            say(f"Stopped and saved at step {position.step:,}. The same command resumes.")
        elif position.step < self.task.steps:
            say(f"Finished early at step {position.step:,}, after {position.stale} validations without a gain.{best}")
        else:
            say(f"Finished {position.step:,} steps.{best}")

    def _write(self, work: Callable[[], object]) -> None:
        """Let the first rank write to the run folder."""

        def guarded() -> None:
            with self._disk_errors():
                work()

        self.world.once(guarded)

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot write to {self.run.folder}: {error}. Its checkpoints are intact.") from None

    @contextmanager
    def _profiled(self) -> Iterator[None]:
        with torch.profiler.profile(record_shapes=True) as profiler:
            yield
        step = self.position.step + 1
        profiler.export_chrome_trace(str(self.run.folder / f"trace-step-{step}-rank-{self.world.rank}.json"))
