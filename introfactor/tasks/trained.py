"""Opening a trained run."""

from pathlib import Path
from typing import Any

from introfactor.config import KGConfig
from introfactor.parallel.world import World
from introfactor.runs import Run, history


def load(run: str | Path, checkpoint: str | int = "best", world: World | None = None) -> Any:
    """A `TrainedKG` or a `TrainedLM`, from a run made on any layout. `checkpoint` is best, last or a step.

    It runs in this process alone, on a GPU if there is one, unless a launcher's `world` is given.
    """
    folder, world = Run(run), world or World.alone()
    config = folder.config()
    chosen = history.choose(folder, checkpoint, world)
    if isinstance(config, KGConfig):
        from introfactor.tasks.kg.trained import TrainedKG

        return TrainedKG(folder, config, chosen, world)
    from introfactor.tasks.lm.trained import TrainedLM

    return TrainedLM(folder, config, chosen, world)
