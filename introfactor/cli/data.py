"""Commands that get data ready before a run."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from introfactor.cli.arguments import AsJson, ConfigSource, Overrides
from introfactor.errors import UserError

commands = typer.Typer()


@commands.command()
def prepare(source: ConfigSource, overrides: Overrides = None) -> None:
    """Read the data into the cache, report what it holds, and print its folder."""
    from introfactor.config import load_config
    from introfactor.tasks import preparation

    print(preparation.prepare(load_config(source, overrides or ())).folder)


@commands.command()
def partition(
    source: ConfigSource,
    ranks: Annotated[int, typer.Option(min=1, metavar="N", help="How many ranks share the graph.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Share a graph's entities among ranks, and report balance, edge cut and traffic."""
    from rich.filesize import decimal

    from introfactor.config import load_config
    from introfactor.data import prepare_graph
    from introfactor.graph_partition import measure, partition_graph
    from introfactor.tasks.kg.plan import step_traffic

    config = load_config(source, overrides or ())
    if config.task != "kg":
        raise UserError(f"{source} trains a language model, and only graphs are partitioned. Give a kg config.")
    graph, method = prepare_graph(config.data, config.cache_dir), config.parallel.partition
    quality = measure(graph, partition_graph(graph, ranks, method, config.cache_dir))
    traffic = step_traffic(config, graph.num_entities, graph.num_relations, ranks, quality.cut_fraction)
    if as_json:
        print(json.dumps({"method": method, "ranks": ranks, **asdict(quality), "bytes_per_step": traffic}))
        return
    print(f"{method} partition for {ranks:,} rank{'s' * (ranks > 1)}")
    for name, sizes, balance in (
        ("entities", quality.entities, quality.entity_balance),
        ("edges", quality.edges, quality.edge_balance),
    ):
        print(f"  {name:<9} {min(sizes):,} to {max(sizes):,} a rank; the largest is {balance:.2f} times the mean")
    print(f"  {'edge cut':<9} {quality.cut_fraction:.1%} of the triples, {quality.cut_triples:,} in all")
    print(f"  {'traffic':<9} {decimal(sum(traffic.values()))} a step, sent and received by a rank")
    for name, size in traffic.items():
        print(f"    {name}: {decimal(size)}")
