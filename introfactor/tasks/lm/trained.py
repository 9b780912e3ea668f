"""A trained language model."""

from introfactor.config import LMConfig
from introfactor.data.corpus import Corpus
from introfactor.errors import UserError
from introfactor.models.decoder import Decoder
from introfactor.parallel.groups import all_ranks
from introfactor.parallel.world import World
from introfactor.runs import Run
from introfactor.runs.checkpoints import Checkpoint
from introfactor.tasks.lm.batches import Batches
from introfactor.tasks.lm.evaluation import held_out_loss
from introfactor.tasks.lm.task import architecture


class TrainedLM:
    def __init__(self, run: Run, config: LMConfig, checkpoint: Checkpoint, world: World) -> None:
        self.config, self.world, self.corpus = config, world, Corpus(run.data_folder)
        with world.device:
            self.model = Decoder(architecture(config.model, self.corpus.vocab_size)).requires_grad_(False)
        for name, parameter in self.model.named_parameters():
            checkpoint.read_into(parameter.zero_(), name)

    def evaluate(self, split: str = "valid") -> dict[str, float]:
        train, ranks = self.config.train, all_ranks(self.world)
        batches = Batches(self.corpus, self.config.model.context, train.batch_size, train.micro_batch_size, ranks)
        if scores := held_out_loss(self.model, batches, split, ranks, self.world.device):
            return scores
        raise UserError(f"The corpus has no {split} tokens. Choose another --split.")
