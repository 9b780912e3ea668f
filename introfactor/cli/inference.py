"""Commands that read a run: eval, predict and export."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from introfactor.cli.arguments import AsJson, CheckpointChoice, RunFolder
from introfactor.console import say
from introfactor.errors import UserError

commands = typer.Typer()

_MODELS = {"kg": "a ReFactor GNN", "lm": "a language model"}
_METRICS = ("mrr", "hits_at_1", "hits_at_3", "hits_at_10", "queries")


def _option(metavar: str, text: str, **settings: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **settings)


OtherGraph = Annotated[str | None, _option("PATH", "Another graph with the run's relations; train holds its facts.")]
OtherFeatures = Annotated[Path | None, _option("FILE", "That graph's vectors or text, if the run had features.")]
RoundCount = Annotated[int | None, _option("K", "Rounds of message passing, instead of the run's.", min=1)]
Restarts = Annotated[int | None, _option("N", "Random starts to average over, instead of the run's.", min=1)]
Candidates = Annotated[str | None, _option("TYPE|FILE", "Answers may only be of this entity type, or in this list.")]
Ranks = Annotated[int | None, _option("N", "Start this many ranks on this machine.", min=1)]


@commands.command("eval")
def evaluate(
    run: RunFolder,
    split: Annotated[str | None, _option("NAME", "valid or test. Unset: test for a graph, valid for text.")] = None,
    graph: OtherGraph = None,
    features: OtherFeatures = None,
    rounds: RoundCount = None,
    restarts: Restarts = None,
    candidates: Candidates = None,
    relation: Annotated[list[str] | None, _option("R", "Rank only triples of this relation. Repeatable.")] = None,
    details: Annotated[bool, typer.Option("--details", help="Add metrics by direction and by relation.")] = False,
    data: Annotated[str | None, _option("PATH", "For a language model: another corpus.")] = None,
    checkpoint: CheckpointChoice = "best",
    ranks: Ranks = None,
    as_json: AsJson = False,
) -> None:
    """Measure a run on held-out data."""
    inference = {"graph": graph, "features": features, "rounds": rounds, "restarts": restarts}
    options = {"kg": {**inference, "candidates": candidates, "relation": relation, "details": details}}
    with _loaded(run, checkpoint, ranks, options | {"lm": {"data": data}}) as model:
        if model.config.task == "lm":
            scores = model.evaluate(split, data=data)
        else:
            scores = model.on_graph(**inference).evaluate(split or "test", candidates, relation, details)
        if model.world.is_first:
            print(json.dumps(scores, ensure_ascii=False) if as_json else "\n".join(_metric_lines(scores)))


@commands.command()
def predict(
    run: RunFolder,
    head: Annotated[str | None, _option("H", "Ask for the tails of (H, R, ?).")] = None,
    relation: Annotated[str | None, _option("R", "The relation's label.")] = None,
    tail: Annotated[str | None, _option("T", "Ask for the heads of (?, R, T); with --head, for a score.")] = None,
    queries: Annotated[Path | None, _option("FILE", "Answer each head, relation and tail, of which one is ?.")] = None,
    triples: Annotated[Path | None, _option("FILE", "Score each head, relation and tail.")] = None,
    top: Annotated[int | None, _option("N", "How many answers a query gets. Unset: 10.", min=1)] = None,
    candidates: Candidates = None,
    include_known: Annotated[bool, typer.Option("--include-known", help="Keep answers that the graph has.")] = False,
    graph: OtherGraph = None,
    features: OtherFeatures = None,
    rounds: RoundCount = None,
    restarts: Restarts = None,
    checkpoint: CheckpointChoice = "best",
    ranks: Ranks = None,
    as_json: AsJson = False,
) -> None:
    """Predict a graph's missing heads or tails, or score triples."""
    forms = [head or relation or tail, queries, triples]
    if sum(map(bool, forms)) != 1 or bool(relation) != bool(head or tail):
        raise UserError("Give one of: --relation with --head or --tail; --queries FILE; --triples FILE.")
    is_scoring = triples or (head and tail)
    if is_scoring and (top or candidates or include_known):
        raise UserError("Whole triples only get a score. Leave out --top, --candidates and --include-known.")
    with _loaded(run, checkpoint, ranks, {"kg": {"": True}}) as model:
        model, limits = model.on_graph(graph, features, rounds, restarts), (top or 10, candidates, include_known)
        if is_scoring:
            results = rows = model.score(triples or [(head, relation, tail)])
        elif queries:
            results = model.predict_all(queries, *limits)
            rows = [{**result, "answers": "", **answer} for result in results for answer in result["answers"]]
        else:
            results = rows = model.predict(head or None, relation, tail or None, *limits)
        if not model.world.is_first:
            return
        if as_json:
            print(json.dumps(results, ensure_ascii=False))
            return
        if not rows:
            say("Every candidate is a known answer. --include-known shows them.")
        for row in rows:
            print("\t".join(_cell(value) for name, value in row.items() if name != "answers"))


@commands.command()
def export(
    run: RunFolder,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    graph: OtherGraph = None,
    features: OtherFeatures = None,
    rounds: RoundCount = None,
    restarts: Restarts = None,
    checkpoint: CheckpointChoice = "best",
    ranks: Ranks = None,
) -> None:
    """Write a graph's embeddings with their labels, or a language model for Hugging Face transformers."""
    inference = {"graph": graph, "features": features, "rounds": rounds, "restarts": restarts}
    with _loaded(run, checkpoint, ranks, {"kg": inference}) as model:
        (model.on_graph(**inference) if model.config.task == "kg" else model).export(folder)
        if model.world.is_first:
            say(f"Exported step {model.checkpoint.step:,} to {folder}")


@contextmanager
def _loaded(run: Path, checkpoint: str, ranks: int | None, only_for: dict[str, dict[str, Any]]) -> Iterator[Any]:
    """The run's model, on every rank. `only_for` gives each task's own options; the name "" is the command itself."""
    from introfactor.launcher import first_rank_speaks, join_if_launched, spread
    from introfactor.runs import Run

    with first_rank_speaks():
        task = Run(run).config().task
        for other, options in only_for.items():
            for name in (name for name, value in options.items() if value and other != task):
                what, mend = (f"--{name}", "Leave it out.") if name else ("This command", "Try introfactor generate.")
                raise UserError(f"{what} is for {_MODELS[other]}, and {run} holds {_MODELS[task]}. {mend}")
        spread(ranks)
    from introfactor import load

    with join_if_launched() as world:
        yield load(run, checkpoint, world)


def _cell(value: str | float | None) -> str:
    return "?" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def _metric_lines(scores: dict[str, Any]) -> Iterator[str]:
    for name, value in scores.items():
        if not isinstance(value, dict):
            note = " (against 50 sampled negatives, as NBFNet computes it)" * name.endswith("_sampled")
            yield f"{name}: {_cell(value)}{note}"
    if "by_relation" not in scores:
        return
    yield "\n" + "".join(f"{name:>11}" for name in _METRICS) + "  asks  relation"
    for label, group in [("(all)", scores), *scores["by_relation"].items()]:
        for direction, metrics in {"both": group, **group["by_direction"]}.items():
            yield "".join(f"{_cell(metrics[name]):>11}" for name in _METRICS) + f"  {direction}  {label}"
