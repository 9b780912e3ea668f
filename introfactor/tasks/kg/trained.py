"""A trained ReFactor GNN."""

from introfactor.config import KGConfig
from introfactor.data.graph import Graph
from introfactor.errors import UserError
from introfactor.graph_partition import partition_graph
from introfactor.models.scores import SCORES
from introfactor.parallel.table import ShardedTable
from introfactor.parallel.world import World
from introfactor.runs import Run
from introfactor.runs.checkpoints import Checkpoint
from introfactor.tasks.kg import ranking
from introfactor.tasks.kg.batches import Queries
from introfactor.tasks.kg.task import RELATIONS, STATES


class TrainedKG:
    def __init__(self, run: Run, config: KGConfig, checkpoint: Checkpoint, world: World) -> None:
        self.config, self.world, self.graph = config, world, Graph(run.data_folder)
        self.owners = partition_graph(self.graph, world.size, "balanced", config.cache_dir)
        self.relations = checkpoint.read(RELATIONS).to(world.device)
        self.states = ShardedTable(self.owners, world, config.model.dim, on_host=config.cache.device == "cpu")
        checkpoint.read_into(self.states.shard, STATES, self.states.placement.index)

    def evaluate(self, split: str = "test") -> dict[str, float]:
        graph, score = self.graph, SCORES[self.config.model.score]
        if not len(graph.triples(split)):
            raise UserError(f"The graph has no {split} triples. Choose another --split.")
        queries = Queries.both_ways(graph.triples(split), graph.num_relations)
        ranks = ranking.filtered_ranks(
            queries, graph.known, self.states, self.relations, score, self.owners, self.world
        )
        return ranking.summarise(ranks)
