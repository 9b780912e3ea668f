"""What a run of either task will cost, and a layout that fits a GPU. Nothing here imports torch."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, NamedTuple

from introfactor.config import Config, KGConfig, LMConfig, load_config, parse_config
from introfactor.console import say
from introfactor.data import prepare_graph, tokenizing
from introfactor.data.tokenizer_sources import locate_tokenizer
from introfactor.errors import UserError, did_you_mean
from introfactor.runs.changes import flatten
from introfactor.tasks.kg import plan as kg
from introfactor.tasks.lm import plan as lm
from introfactor.tasks.lm.origin import Origin, training_corpus

USABLE = 0.9
"""The part of a GPU's memory that a plan may fill. The rest is for CUDA, NCCL and the allocator's gaps."""
SMALL_DATA_BYTES = 2**26
"""Data up to this size is prepared in order to count it."""
_NO_DATA = "(none)"
_GPUS_IN_A_NODE = 8
_MOST_RANKS = 4096

Settings = dict[str, Any]
"""Values by dotted key."""


class GPU(NamedTuple):
    gigabytes: float
    flops: float | None = None
    """Dense bf16, from NVIDIA's data sheets."""


GPUS = {
    "A100": GPU(80, 312e12),
    "A100-40GB": GPU(40, 312e12),
    "H100": GPU(80, 989e12),
    "H100-PCIe": GPU(80, 756e12),
    "H100-NVL": GPU(94, 835e12),
    "H200": GPU(141, 989e12),
    "H200-NVL": GPU(141, 835e12),
}


def named_gpu(name: str) -> GPU:
    for known, gpu in GPUS.items():
        if known.lower() == name.lower():
            return gpu
    raise UserError(
        f"--gpu {name} is not known. {did_you_mean(name.upper(), GPUS)} For any other, use --gpu-memory GB."
    )


def peak_flops(device_name: str) -> float | None:
    """Of the GPU that CUDA calls so."""
    matches = [name for name in GPUS if name.replace("-", " ") in device_name]
    return GPUS[max(matches, key=len)].flops if matches else None


@dataclass(frozen=True)
class GraphSizes:
    entities: int
    relations: int
    triples: int


@dataclass(frozen=True)
class TextSizes:
    vocab_size: int
    tokens: int


def load_for_planning(source: str, overrides: list[str]) -> Config:
    """`load_config`, for which `data.path` may be missing."""
    try:
        return load_config(source, overrides)
    except UserError:
        return load_config(source, [f"data.path={_NO_DATA}", *overrides])


def graph_sizes(config: KGConfig, entities: int | None, relations: int | None, triples: int | None) -> GraphSizes:
    """The sizes that are not given come from the data."""
    if entities and relations and triples:
        return GraphSizes(entities, relations, triples)
    try:
        _require_data(config)
        graph = prepare_graph(config.data, config.cache_dir, most_bytes=SMALL_DATA_BYTES)
    except UserError as error:
        raise UserError(f"{error} To plan without the data, give --entities, --relations and --triples.") from None
    return GraphSizes(
        entities or graph.num_entities, relations or graph.num_relations, triples or len(graph.triples("train"))
    )


def text_sizes(config: LMConfig, vocab_size: int | None, tokens: int | None) -> TextSizes:
    """The sizes that are not given come from the data. Without that they come from the tokenizer, and from the
    run's length, as if it read each token once."""
    train = config.train
    if not tokens or (not vocab_size and config.data.tokenizer == "characters"):
        try:
            _require_data(config)
            corpus = training_corpus(config, most_bytes=SMALL_DATA_BYTES)
            return TextSizes(vocab_size or corpus.vocab_size, tokens or corpus.num_tokens("train"))
        except UserError as error:
            say(f"Planning without the data. {error}")
    tokens = tokens or (train.steps * train.batch_size * config.model.context if train.steps else train.tokens)
    if not tokens:
        raise UserError("The run's length is in epochs, which depend on the data. Give --tokens, or set train.steps.")
    return TextSizes(vocab_size or _vocabulary_of(config), tokens)


def make_plan(config: Config, sizes: GraphSizes | TextSizes, ranks: int, gpu: GPU | None) -> dict[str, Any]:
    """The task's estimate for the config as it is. With a GPU, also whether that `fits`, and if not, a `layout`."""
    config.check_ranks(ranks)
    plan = {"task": config.task, "ranks": ranks, **asdict(sizes), **_estimate(config, sizes, ranks, gpu is not None)}
    plan["flops"] = plan["flops_per_step"] * plan["steps"]
    if gpu:
        room = USABLE * gpu.gigabytes * 1e9
        plan |= {"usable_memory": round(room), "fits": sum(plan["memory"].values()) <= room}
        plan["layout"] = None if plan["fits"] else _fitting_layout(config, sizes, ranks, room)
        if gpu.flops and config.task == "lm":
            plan["seconds_at_peak"] = plan["flops"] / (gpu.flops * ranks)
    return plan


def _estimate(config: Config, sizes: GraphSizes | TextSizes, ranks: int, on_gpu: bool) -> dict[str, Any]:
    if isinstance(config, KGConfig):
        assert isinstance(sizes, GraphSizes)
        return kg.estimate(config, sizes.entities, sizes.relations, sizes.triples, ranks, on_gpu)
    assert isinstance(sizes, TextSizes)
    return lm.estimate(config, sizes.vocab_size, sizes.tokens, ranks, on_gpu)


def _fitting_layout(config: Config, sizes: GraphSizes | TextSizes, ranks: int, room: float) -> dict[str, Any] | None:
    """Of the fastest kind of layout that fits, the one with the least traffic; on twice the ranks if none does."""
    current = flatten(config.model_dump(mode="json"))
    for kind in _kg_layouts(config) if isinstance(config, KGConfig) else _lm_layouts(config, ranks):
        fitting = []
        for settings in kind:
            changed = {key: value for key, value in settings.items() if value != current[key]}
            overrides = [f"{key}={json.dumps(value)}".replace('"', "") for key, value in changed.items()]
            costs = _estimate(parse_config(config.model_dump(mode="json"), overrides), sizes, ranks, True)
            if sum(costs["memory"].values()) <= room:
                fitting.append({"ranks": ranks, "overrides": overrides, **costs})
        if fitting:
            return min(fitting, key=lambda layout: sum(layout["traffic"].values()))
    return _fitting_layout(config, sizes, 2 * ranks, room) if 2 * ranks <= _MOST_RANKS else None


def _lm_layouts(config: LMConfig, ranks: int) -> Iterator[list[Settings]]:
    """Recomputing costs a third more arithmetic, and offloading more than that. Heads are split within a node."""
    sizes = [size for size in config.model.split_sizes() if ranks % size == 0 and size <= _GPUS_IN_A_NODE]
    for offload, recompute in product((False, True), repeat=2):
        yield [
            {
                "parallel.model_parallel_size": size,
                "parallel.sequence_parallel": size > 1 and config.model.context % size == 0,
                "parallel.zero_stage": stage,
                "parallel.offload_optimizer": offload,
                "train.activation_checkpointing": recompute,
                "train.micro_batch_size": micro_batch_size,
            }
            for size, stage in product(sizes, (1, 2, 3))
            for micro_batch_size in _halvings(math.ceil(config.train.batch_size * size / ranks))
        ]


def _kg_layouts(config: KGConfig) -> Iterator[list[Settings]]:
    sizes = [config.train.micro_batch_size, *_halvings(config.train.batch_size)[1:]]
    for device in ("auto", "cpu"):
        yield [{"cache.device": device, "train.micro_batch_size": size} for size in sizes]


def _halvings(size: int) -> list[int]:
    return [size >> shift for shift in range(size.bit_length())]


def _require_data(config: Config) -> None:
    if config.data.path == _NO_DATA:
        raise UserError("The config has no data.path.")


def _vocabulary_of(config: LMConfig) -> int:
    data = config.data
    if config.init_from:
        return Origin(config.init_from).vocab_size
    if data.vocab_size:
        return data.vocab_size
    try:
        source = locate_tokenizer(data.tokenizer, config.cache_dir)
        if source == "characters":
            raise UserError("A vocabulary of characters comes from the text.")
        tokenizer = tokenizing.byte_tokenizer() if isinstance(source, str) else tokenizing.load_tokenizer(source)
    except UserError as error:
        raise UserError(f"{error} To plan without it, give --vocab-size.") from None
    return max(tokenizer.get_vocab().values()) + 1
