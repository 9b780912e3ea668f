"""What a run will cost, before anyone queues for it."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from introfactor.cli.arguments import AsJson, ConfigSource, Overrides
from introfactor.errors import UserError

commands = typer.Typer()

_SIZES = {"vocab_size": "in the vocabulary", **{name: name for name in ("tokens", "entities", "relations", "triples")}}


@commands.command()
def plan(
    source: ConfigSource,
    overrides: Overrides = None,
    ranks: Annotated[int, typer.Option(min=1, metavar="N", help="How many ranks will train.")] = 1,
    gpu: Annotated[str | None, typer.Option(metavar="NAME", help="Each rank's GPU, such as H100. Unset: CPUs.")] = None,
    gpu_memory: Annotated[float | None, typer.Option(min=0, metavar="GB", help="Or that GPU's memory.")] = None,
    entities: Annotated[int | None, typer.Option(min=1, help="A graph's entities.")] = None,
    relations: Annotated[int | None, typer.Option(min=1, help="A graph's relations.")] = None,
    triples: Annotated[int | None, typer.Option(min=1, help="A graph's training triples.")] = None,
    vocab_size: Annotated[int | None, typer.Option(min=1, help="A corpus's vocabulary.")] = None,
    tokens: Annotated[int | None, typer.Option(min=1, help="A corpus's training tokens.")] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a run's compute, memory, disk and traffic, and find a layout that fits a GPU.

    Sizes that are not given come from the data.
    """
    from introfactor.tasks import plan as planning

    config = planning.load_for_planning(source, overrides or [])
    config.check_ranks(ranks)
    device = planning.named_gpu(gpu) if gpu else None
    if gpu_memory is not None:
        if not 0 < gpu_memory < 10_000:
            raise UserError(f"--gpu-memory is {gpu_memory:g}, but should be one GPU's gigabytes, such as 80.")
        device = planning.GPU(gpu_memory, device.flops if device else None)
    sizes: planning.GraphSizes | planning.TextSizes
    if config.task == "kg":
        if vocab_size or tokens:
            raise UserError(f"{source} trains on a graph. Its sizes are --entities, --relations and --triples.")
        sizes = planning.graph_sizes(config, entities, relations, triples)
    else:
        if entities or relations or triples:
            raise UserError(f"{source} trains on text. Its sizes are --vocab-size and --tokens.")
        sizes = planning.text_sizes(config, vocab_size, tokens)
    result = planning.make_plan(config, sizes, ranks, device)
    print(json.dumps(result) if as_json else "\n".join(_lines(source, result)))


def _lines(source: str, plan: dict[str, Any]) -> Iterator[str]:
    from rich.filesize import decimal

    ranks, on_gpu = plan["ranks"], "fits" in plan
    sizes = ", ".join(f"{plan[key]:,} {label}" for key, label in _SIZES.items() if key in plan)
    rows = {
        "data": sizes,
        "parameters": f"{plan['parameters']:,}",
        "steps": f"{plan['steps']:,}",
        "FLOPs": f"{plan['flops_per_step']:.2e} a step, {plan['flops']:.2e} in all",
    }
    if "seconds_at_peak" in plan:
        rows["time"] = f"{_duration(plan['seconds_at_peak'])} at the GPUs' peak rate; divide it by your run's MFU"
    yield f"{source} on {ranks:,} {'GPU' if on_gpu else 'CPU'} rank{'s' * (ranks > 1)}"
    yield from (f"  {name:<12} {text}" for name, text in rows.items())
    for key, per in (
        ("memory", "a rank"),
        ("host_memory", "a rank"),
        ("disk", "in all"),
        ("traffic", "a rank and step"),
    ):
        if parts := {name: size for name, size in plan.get(key, {}).items() if size}:
            yield f"  {key.replace('_', ' '):<12} {decimal(sum(parts.values()))} {per}"
            yield from (f"    {name.replace('_', ' '):<20} {decimal(size):>9}" for name, size in parts.items())

    if not on_gpu:
        yield "To plan for GPUs, add --gpu NAME or --gpu-memory GB."
        return
    room, layout = f"the {decimal(plan['usable_memory'])} that a run can use of this GPU", plan["layout"]
    if plan["fits"]:
        yield f"It fits {room}."
    elif layout:
        where = "" if layout["ranks"] == ranks else f"No layout does on {ranks:,} rank{'s' * (ranks > 1)}. "
        yield f"It does not fit {room}. {where}This needs {decimal(sum(layout['memory'].values()))}:"
        yield "  " + " ".join([*layout["overrides"], *([f"--ranks {layout['ranks']}"] if where else [])])
    else:
        yield f"It does not fit {room}, on any layout. Choose a smaller model or batch, or a larger GPU."


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
    unit, length = next(((unit, length) for unit, length in units if seconds >= 2 * length), ("seconds", 1))
    return f"{seconds / length:.3g} {unit}"
