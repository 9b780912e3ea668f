"""A rank's part of the weights of another run or of an export."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from introfactor.errors import UserError
from introfactor.models.split import Placement
from introfactor.parallel.world import World
from introfactor.runs import history
from introfactor.runs.checkpoints import Checkpoint
from introfactor.tasks.lm.export import PREFIX
from introfactor.tasks.lm.origin import Origin


class RunWeights:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def read_into(self, out: Tensor, name: str, placement: Placement) -> None:
        self._checkpoint.read_into(out, name, placement.index)


class ExportWeights:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, tuple[Path, tuple[int, ...]]] = {}
        for path in folder.glob("model*.safetensors"):
            try:
                with safe_open(path, "pt") as file:
                    self._files |= {key: (path, tuple(file.get_slice(key).get_shape())) for key in file.offset_keys()}
            except (OSError, SafetensorError) as error:
                raise UserError(f"init_from: {path} is damaged ({error}). Copy or export it again.") from None

    def read_into(self, out: Tensor, name: str, placement: Placement) -> None:
        path, shape = self._files.get(PREFIX + name, (self._folder, None))
        if shape != placement.shape:
            raise UserError(f"init_from: {path} has no {name} of shape {placement.shape}. Copy or export it again.")
        with safe_open(path, "pt") as file:
            part = file.get_tensor(PREFIX + name)
            if placement.index is not None:
                part = part.index_select(placement.dim, torch.from_numpy(placement.index))
            out.narrow(placement.dim, 0, part.shape[placement.dim]).copy_(part)


Weights = RunWeights | ExportWeights


def open_weights(origin: Origin, world: World) -> Weights:
    """All ranks must call it."""
    return (
        RunWeights(history.choose(origin.run, origin.checkpoint, world)) if origin.run else ExportWeights(origin.path)
    )
