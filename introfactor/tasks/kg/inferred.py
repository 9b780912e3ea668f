"""Inferred node states in the cache, so that only the first question about a graph waits for the rounds."""

import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from introfactor.console import say
from introfactor.errors import UserError
from introfactor.parallel.table import ShardedTable
from introfactor.parallel.world import World
from introfactor.runs import checkpoints

KEPT = 8
"""How many results stay in the cache: those used last."""
_NAME = "states"


def recall(folder: Path, states: ShardedTable, world: World) -> bool:
    """Fill `states` from `folder`, if it holds them intact. They may have been written on any layout."""

    def touch() -> bool:
        with suppress(OSError):
            (folder / "used").touch()
        return folder.is_dir()

    if not world.once(touch):
        return False
    try:
        stored = world.each(lambda: checkpoints.Checkpoint(folder))[0]
        stored.verify(world)
    except checkpoints.Damaged:
        world.once(lambda: shutil.rmtree(folder, ignore_errors=True))
        return False
    stored.read_into(states.shard, _NAME, states.placement.index)
    return True


def remember(folder: Path, states: ShardedTable, world: World) -> None:
    """A failure to write costs only time, so it is no error."""
    draft = folder.with_name(world.once(lambda: f"{folder.name}-{uuid.uuid4().hex}"))

    def publish() -> None:
        with suppress(OSError):  # Another process may have been first, or be pruning too.
            draft.rename(folder)
            (folder / "used").touch()
            for used in sorted(folder.parent.glob("*/used"), key=lambda path: path.stat().st_mtime_ns)[:-KEPT]:
                shutil.rmtree(used.parent)
        shutil.rmtree(draft, ignore_errors=True)

    try:
        checkpoints.write(draft, [checkpoints.Piece(_NAME, states.shard, states.placement)], {}, world)
    except UserError:
        if world.is_first:
            say(f"The node states could not be saved in {folder.parent}, so the next command will infer them again.")
    else:
        world.once(publish)
