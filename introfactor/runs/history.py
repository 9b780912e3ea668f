"""A run's checkpoints over time: which to open, and which to keep."""

import shutil
import time
from collections.abc import Collection

from introfactor.console import say
from introfactor.errors import UserError
from introfactor.parallel.world import World
from introfactor.runs.checkpoints import Checkpoint, Damaged
from introfactor.runs.folder import Run


def newest_intact(run: Run, world: World, optimizer: bool = True) -> Checkpoint | None:
    """None if the run has no checkpoint. Damaged ones are named and passed over, unless that leaves none."""
    steps = world.once(run.checkpoint_steps)
    for step in reversed(steps):
        try:
            return _open(run, step, world, optimizer)
        except Damaged as error:
            if step == steps[0]:
                raise Damaged(
                    f"{error} No intact checkpoint is left: restore one, or choose another run_dir."
                ) from None
            if world.is_first:
                say(f"{error} Trying the checkpoint before it.")
    return None


def choose(run: Run, which: str | int, world: World) -> Checkpoint:
    """The checkpoint that `--checkpoint best|last|STEP` means, for inference. Without validation, best is last."""
    steps = world.once(run.checkpoint_steps)
    if not steps:
        raise UserError(f"{run.folder} has no checkpoint yet.")
    if which not in ("best", "last"):
        if not str(which).isdecimal() or int(which) not in steps:
            raise UserError(f"{run.folder} has no checkpoint {which}. Choose best, last, or one of {steps}.")
        return _open(run, int(which), world, optimizer=False)
    if which == "best":
        try:
            best = Checkpoint(run.checkpoint_folder(steps[-1])).state["best_step"]
            if best in steps:
                return _open(run, best, world, optimizer=False)
        except Damaged:
            pass  # `newest_intact` names it, or the second attempt at the best one does.
    newest = newest_intact(run, world, optimizer=False)
    assert newest
    best = newest.state["best_step"]
    if which == "last" or best in (None, newest.step):
        return newest
    if best not in steps:
        raise UserError(f"The best checkpoint of {run.folder}, step {best}, is gone. Choose last, or one of {steps}.")
    return _open(run, best, world, optimizer=False)


def set_aside_after(run: Run, step: int) -> None:
    """Rename the damaged checkpoints that a resume from `step` passed over, so that it can write those steps again."""
    for later in run.checkpoint_steps():
        if later > step:
            folder = run.checkpoint_folder(later)
            folder.rename(folder.with_name(f"damaged-{folder.name}-{time.time_ns()}"))


def prune(run: Run, keep_last: int, keep: Collection[int | None]) -> None:
    """Delete all but the newest checkpoints and those in `keep`, and whatever a killed save left behind."""
    steps = run.checkpoint_steps()
    # A resume that falls back to an older checkpoint needs the best one as of that step.
    bests = set()
    for step in steps[-keep_last:]:
        try:
            bests.add(Checkpoint(run.checkpoint_folder(step)).state["best_step"])
        except Damaged:
            continue
    for step in steps[:-keep_last]:
        if step not in keep and step not in bests:
            folder = run.checkpoint_folder(step)
            # Renamed first, so that a kill leaves no half of a checkpoint under its name.
            folder.rename(folder.with_name(f".{folder.name}.old"))
    for leftover in run.checkpoints_folder.glob(".step-*"):
        shutil.rmtree(leftover, ignore_errors=True)


def _open(run: Run, step: int, world: World, optimizer: bool) -> Checkpoint:
    checkpoint = Checkpoint(run.checkpoint_folder(step))
    checkpoint.verify(world, optimizer)
    return checkpoint
