"""A trained ReFactor GNN, asked in labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from introfactor.config import KGConfig
from introfactor.console import say
from introfactor.data import Graph, prepare_graph
from introfactor.data.preparation import reachable_cache
from introfactor.errors import UserError
from introfactor.graph_partition import Partition, partition_graph
from introfactor.models.scores import SCORES
from introfactor.parallel.table import ShardedTable
from introfactor.parallel.world import World
from introfactor.runs import Run
from introfactor.runs.checkpoints import Checkpoint
from introfactor.tasks.kg import evaluation, inferred, questions, ranking
from introfactor.tasks.kg.batches import Queries
from introfactor.tasks.kg.choices import restart_count, with_penalty
from introfactor.tasks.kg.embeddings import Embeddings, batches
from introfactor.tasks.kg.features import Features, prepare_features
from introfactor.tasks.kg.questions import Candidates, Rows
from introfactor.tasks.kg.rounds import Rounds
from introfactor.tasks.kg.starts import Start
from introfactor.tasks.kg.task import FEATURES, RELATIONS, ROUNDS, STATES, tiling_for


@dataclass(frozen=True)
class TrainedKG:
    """Under a launcher, every rank must make the same calls, and gets the same results."""

    run: Run
    config: KGConfig
    checkpoint: Checkpoint
    world: World
    other_graph: Graph | None = None
    other_features: Features | None = None
    rounds: int | None = None
    restarts: int | None = None

    def on_graph(
        self,
        graph: str | Path | None = None,
        features: str | Path | None = None,
        rounds: int | None = None,
        restarts: int | None = None,
    ) -> Self:
        """The model on another graph with the run's relations, or with other `rounds` or `restarts`.

        `features` is a file of the kind that the run had. By default the run's file must cover the graph too.
        """
        if any(count is not None and count < 1 for count in (rounds, restarts)):
            raise UserError("rounds and restarts must be 1 or more.")
        if features and not self._own_features:
            raise UserError(f"{self.run.folder} was trained without features. Leave them out.")
        model = replace(self, rounds=rounds or self.rounds, restarts=restarts or self.restarts)
        if graph is not None:
            data = self.config.data.model_copy(update={"path": str(graph), "entities": None})
            relations, cache_dir = self.graph.relation_labels, self._settings.cache_dir
            model = replace(model, other_graph=self.world.once(lambda: prepare_graph(data, cache_dir, relations)))
        if self._own_features and (features or graph is not None):
            model = replace(model, other_features=self.world.once(lambda: self._prepare(features, model.graph)))
        return model

    def evaluate(
        self,
        split: str = "test",
        candidates: Candidates | None = None,
        relations: Sequence[str] | None = None,
        details: bool = False,
    ) -> dict[str, Any]:
        """Filtered ranking in both directions, of the triples that have one of `relations`: by default the run's
        target relations, or all. With `candidates`, of the queries that one of them answers, and among them only."""
        graph, relations = self.graph, [relations] if isinstance(relations, str) else relations
        chosen = [] if relations is None else list(map(str, relations))
        triples = evaluation.held_out(graph, split, chosen or self.config.data.target_relations)
        if not len(triples):
            mend = "Give a folder with the facts as train and the queries as test" if self.other_graph else None
            raise UserError(f"The graph has no {split} triples. {mend or 'Choose another --split'}.")
        pool = questions.candidate_ids(candidates, graph, self.config.data)
        queries = evaluation.answerable(Queries.both_ways(triples, graph.num_relations), pool)
        ranked = ranking.rank(queries, graph.known, self.embeddings, pool)
        more = evaluation.breakdown(queries, ranked, graph.relation_labels) if details else {}
        return {**ranking.summarise(ranked.ranks), **more}

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        top: int = 10,
        candidates: Candidates | None = None,
        include_known: bool = False,
    ) -> list[dict[str, Any]]:
        """The likeliest tails of (head, relation, ?) or heads of (?, relation, tail), as `entity` and `score`."""
        return self.predict_all([(head, relation, tail)], top, candidates, include_known)[0]["answers"]

    def predict_all(
        self, queries: Rows, top: int = 10, candidates: Candidates | None = None, include_known: bool = False
    ) -> list[dict[str, Any]]:
        """For each query, its `head`, `relation` and `tail`, of which one is None, and its `answers`."""
        if top < 1:
            raise UserError(f"top is {top}, but should be 1 or more.")
        graph, data, results = self.graph, self.config.data, []
        ids, pool = questions.query_ids(queries, graph, data), questions.candidate_ids(candidates, graph, data)
        for batch in batches(len(ids)):
            heads, relations, tails = ids[batch].T
            asked = np.maximum(heads, tails), relations + graph.num_relations * (heads < 0)
            found = ranking.best_answers(*asked, top, None if include_known else graph.known, self.embeddings, pool)
            for row, entities, scores in zip(ids[batch], *found, strict=True):
                kept = scores > -np.inf
                results.append({**self._labelled(row), "answers": self._answers(entities[kept], scores[kept])})
        return results

    def score(self, triples: Rows) -> list[dict[str, Any]]:
        """For each triple, its `head`, `relation`, `tail` and `score`, which is the tail's score in `predict`."""
        ids, results = questions.triple_ids(triples, self.graph, self.config.data), []
        for batch in batches(len(ids)):
            heads, relations, tails = ids[batch].T
            scores = (self.embeddings.queries(heads, relations) * self.embeddings.rows(tails)).sum(1).tolist()
            results += [{**self._labelled(row), "score": score} for row, score in zip(ids[batch], scores, strict=True)]
        return results

    def embed(self, entities: Sequence[str]) -> Tensor:
        """The node states of these entities, [entities, dim]."""
        ids = self.graph.entity_ids([entities] if isinstance(entities, str) else entities)
        return self.embeddings.rows(ids)

    def export(self, folder: str | Path) -> None:
        """Write all embeddings with their labels into a new or empty folder."""
        from introfactor.tasks.kg import export

        self.world.once(lambda: export.check_free(Path(folder)))
        description = {"score": self.config.model.score, "step": self.checkpoint.step}
        export.export(Path(folder), self.embeddings, self.graph, description)

    @cached_property
    def graph(self) -> Graph:
        return self.other_graph or Graph(self.run.data_folder)

    @cached_property
    def embeddings(self) -> Embeddings:
        """Read or inferred on first use, so that a mistake in a question is reported before any wait."""
        config, world = self._settings, self.world
        owners = partition_graph(self.graph, world.size, "balanced", config.cache_dir)
        relations = self.checkpoint.read(RELATIONS).to(world.device)
        if config.model.layers or self.other_graph or self.other_features or self.rounds or self.restarts:
            return self._infer(relations, owners)
        states = ShardedTable(owners, world, config.model.dim, on_host=config.cache.device == "cpu")
        self.checkpoint.read_into(states.shard, STATES, states.placement.index)
        return Embeddings(states, relations, SCORES[config.model.score], owners, world)

    def _infer(self, relations: Tensor, owners: Partition) -> Embeddings:
        config, world, own = self._settings, self.world, self._own_features
        start = Start(config, self.other_features or own, own.rms if own else None)
        inference = Rounds(config, self.graph, start, owners, world, tiling_for(config, world))
        chosen = self.checkpoint.state["scores"].get(ROUNDS, config.inference.rounds)
        rounds, restarts = self.rounds or chosen, self.restarts or restart_count(config.inference, self.graph)
        folder = config.cache_dir / "inferred" / inference.fingerprint(relations, rounds, restarts)
        result = inference.empty(relations, restarts)
        if not inferred.recall(folder, result.states, world):
            if world.is_first:
                say(f"Inferring the node states: {inference.describe(rounds, restarts)}.")
            inference.infer(relations, rounds, result)
            if not all(world.gather(bool(torch.isfinite(result.states.shard.sum())))):
                raise UserError(f"The node states are not finite after {rounds} rounds. Try fewer --rounds.")
            inferred.remember(folder, result.states, world)
        return result

    @cached_property
    def _settings(self) -> KGConfig:
        """As training settled them, but with this machine's cache if the run came from another."""
        config = with_penalty(self.config, Graph(self.run.data_folder))
        return config.model_copy(update={"cache_dir": reachable_cache(config.cache_dir)})

    @cached_property
    def _own_features(self) -> Features | None:
        settings = self.config.features
        return Features(self.run.data_folder / FEATURES) if settings.path or settings.text else None

    def _prepare(self, path: str | Path | None, graph: Graph) -> Features:
        settings, own = self.config.features, self._own_features
        if path:
            settings = settings.model_copy(update={"text" if settings.text else "path": Path(path).absolute()})
        try:
            features = prepare_features(self._settings.model_copy(update={"features": settings}), graph)
        except UserError as error:
            raise error if path else UserError(f"{error} Name this graph's own file with --features.") from None
        assert features and own
        if features.width != own.width:
            raise UserError(f"The graph has {features.width} features an entity, and the run had {own.width}.")
        return features

    def _labelled(self, row: np.ndarray) -> dict[str, str | None]:
        head, tail = (self.graph.entity_labels([end])[0] if end >= 0 else None for end in row[::2])
        return {"head": head, "relation": self.graph.relation_labels[row[1]], "tail": tail}

    def _answers(self, entities: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
        columns: dict[str, list[Any]] = {"entity": self.graph.entity_labels(entities), "score": scores.tolist()}
        if self.graph.has_names:
            columns["name"] = self.graph.entity_names(entities)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
