"""What an `lm` run will cost, from its sizes alone. Nothing here imports torch."""

import math
from typing import Any

from introfactor.config.common import ZERO_BUCKET
from introfactor.config.lm import LMConfig, LMModel
from introfactor.models.tiles import LOGITS_AT_ONCE, SHORT_SEQUENCE, query_tile

_LIVE_PARAMETERS = 10**9
"""What ZeRO-3 keeps gathered at most."""


def paths_of(model: LMModel) -> int:
    return model.paths if model.attention == "introspective" else 1


def block_matrix_parameters(model: LMModel) -> int:
    return model.dim * (paths_of(model) * (model.dim + 2 * _kv_dim(model)) + model.dim + 3 * model.feed_forward)


def parameters(model: LMModel, vocab_size: int) -> int:
    mixing = (model.paths + 1) * (model.dim + 1) if model.attention == "introspective" else 0
    block = block_matrix_parameters(model) + 2 * model.dim + mixing
    return model.layers * block + model.dim + (1 if model.tie_embeddings else 2) * vocab_size * model.dim


def flops_per_token(model: LMModel, vocab_size: int) -> int:
    """Forward and backward: 6 for each matrix weight, and for each (path, block) pair the causal half of 12·d·T.

    Nothing that is computed a second time counts.
    """
    pairs = paths_of(model) * (paths_of(model) + 1) // 2
    weights = model.layers * block_matrix_parameters(model) + vocab_size * model.dim
    return 6 * weights + model.layers * pairs * 6 * model.dim * model.context


def steps(config: LMConfig, sequences_per_epoch: int) -> int:
    train, context = config.train, config.model.context
    tokens = train.tokens or (train.epochs or 1) * sequences_per_epoch * context
    return train.steps or math.ceil(tokens / (train.batch_size * context))


def micro_batches(batch_size: int, micro_batch_size: int | None, data_ranks: int) -> tuple[int, int]:
    """How many a rank computes in a step, and the sequences in each."""
    share = math.ceil(batch_size / data_ranks)
    count = math.ceil(share / (micro_batch_size or share))
    return count, math.ceil(share / count)


def saved_per_token(config: LMConfig, itemsize: int, on_gpu: bool) -> float:
    """The bytes that one block keeps for its backward pass, on one rank."""
    model, parallel = config.model, config.parallel
    dim, paths = model.dim, paths_of(model)
    # What all tensor-parallel ranks hold, unless sequence parallelism splits it: the two norms' inputs (on a CPU, two
    # float32 tensors each) and the feed-forward's.
    between = 2 * dim * (itemsize if on_gpu else 8) + dim * itemsize
    # What they split: attention's own, the paths' outputs, and gate, up and their product.
    inside = _saved_by_attention(config, itemsize, on_gpu) + (paths * dim + 3 * model.feed_forward) * itemsize
    if model.attention == "introspective":
        between += dim * itemsize
        inside += dim * itemsize
    if not _compiles(config, on_gpu):
        inside += model.feed_forward * itemsize
        if model.attention == "introspective":
            # In float32: the normalised paths, their mix, and wider copies of bf16 outputs.
            inside += (paths + 1 + paths * (itemsize < 4)) * dim * 4
    # Attention's input is whole on every rank.
    return dim * itemsize + between / _token_shares(config) + inside / parallel.model_parallel_size


def _saved_by_attention(config: LMConfig, itemsize: int, on_gpu: bool) -> float:
    model, compiles = config.model, _compiles(config, on_gpu)
    dim, kv_dim, paths, context = model.dim, _kv_dim(model), paths_of(model), model.context
    if not on_gpu and not compiles and context <= SHORT_SEQUENCE:
        # In float32: the queries, and for each block that a path reads, its keys, values and probabilities.
        keys_seen = min(context, (context + query_tile(context)) / 2)
        return 4 * (paths * dim + paths * (paths + 1) / 2 * (2 * dim + model.heads * keys_seen))
    if not on_gpu and compiles and itemsize < 4:
        return 4 * paths * (dim + 2 * kv_dim)  # A CPU attends in float32, and the compiler keeps those copies.
    return paths * (2 * (dim + kv_dim) + kv_dim) * itemsize  # The projections, and q and k again once rotated.


def estimate(config: LMConfig, vocab_size: int, tokens: int, ranks: int, on_gpu: bool) -> dict[str, Any]:
    """Memory and traffic are a rank's, in bytes. `auto` precision is taken to be bf16 on a GPU and fp32 on a CPU."""
    model, train = config.model, config.train
    count = parameters(model, vocab_size)
    rank = _Rank(config, vocab_size, ranks, on_gpu)
    memory, host_memory = rank.memory()
    return {
        "parameters": count,
        "flops_per_step": flops_per_token(model, vocab_size) * train.batch_size * model.context,
        "steps": steps(config, max(1, tokens // model.context - 1)),
        "memory": memory,
        "host_memory": host_memory,
        "disk": {
            "prepared_data": tokens * next(size for size in (1, 2, 4) if vocab_size <= 256**size),
            # The newest, the best and the one being written, each with float32 weights and AdamW's two moments.
            "checkpoints": (train.keep_last + 2 + len(train.keep_steps)) * 12 * count,
        },
        "traffic": rank.traffic(),
    }


class _Rank:
    """One rank's share of the model and of the batch."""

    def __init__(self, config: LMConfig, vocab_size: int, ranks: int, on_gpu: bool) -> None:
        train, parallel = config.train, config.parallel
        self.config, self.on_gpu, self.stage = config, on_gpu, parallel.zero_stage
        self.tp, self.dp = parallel.model_parallel_size, ranks // parallel.model_parallel_size
        self.weights, self.words = parameters(config.model, vocab_size) / self.tp, vocab_size / self.tp
        self.passes, sequences = micro_batches(train.batch_size, train.micro_batch_size, self.dp)
        self.tokens = sequences * config.model.context
        self.itemsize = 2 if train.precision == "bf16" or (train.precision == "auto" and on_gpu) else 4
        self.gradient_size = 4 if self.passes > 1 else self.itemsize
        # ZeRO-1 sends what it has accumulated; the later stages send each micro-batch's own gradient.
        self.sent_size = self.gradient_size if self.stage < 2 else self.itemsize

    def memory(self) -> tuple[dict[str, int], dict[str, int]]:
        """By part, on the device and, where that is a GPU, offloaded to the host."""
        config, weights, stage, itemsize = self.config, self.weights, self.stage, self.itemsize
        model, device = config.model, "cuda" if self.on_gpu else "cpu"
        shard = weights / self.dp if stage else weights
        zero = config.deepspeed.get("zero_optimization") or {}
        bucket = float(zero.get("reduce_bucket_size", ZERO_BUCKET[device]))

        block = self.tokens * saved_per_token(config, itemsize, self.on_gpu)
        activations = model.layers * block
        if config.train.activation_checkpointing:
            activations = block + model.layers * self.tokens * model.dim * itemsize / _token_shares(config)
        # A tile of logits and its gradient, with float32 steps between them unless those are compiled.
        logits = min(self.tokens * self.words, LOGITS_AT_ONCE[device])
        loss = logits * (2 * itemsize + (0 if _compiles(config, self.on_gpu) else 12))
        loss += self.words * model.dim * (4 + itemsize)
        # The optimiser's step makes a flat float32 gradient, once the activations are gone.
        update = 4 * shard if stage else 0
        state = {"optimizer": (12 if stage else 8) * shard}
        parts = {
            "weights": itemsize * (shard + min(weights, _LIVE_PARAMETERS) if stage == 3 else weights),
            "gradients": self.gradient_size * (shard if stage >= 2 else weights),
            "buckets": (2 if self.on_gpu and stage < 3 else 1) * bucket * self.sent_size if stage else 0,
            "activations": activations,
        }
        if self.on_gpu and config.parallel.offload_optimizer:
            return _whole(parts | {"workspace": max(loss, block)}), _whole(state | {"gradients": update})
        return _whole(state | parts | {"workspace": max(loss, block, update - activations)}), {}

    def traffic(self) -> dict[str, int]:
        """Bytes sent plus received in a step, by purpose, with ring collectives."""
        model, stage = self.config.model, self.stage
        gather = 2 * (self.dp - 1) / self.dp * self.weights
        # An all-reduce moves twice what a gather or a reduce-scatter does.
        reductions = 2 if stage == 0 else 1 if stage == 1 else self.passes
        gathers = 0 if stage == 0 else 1 if stage < 3 else 2 * self.passes
        # Two all-reduces for each pass through a block, and one each for the embedding and the head.
        all_reduces = 2 + model.layers * (6 if self.config.train.activation_checkpointing else 4)
        activations = self.passes * self.tokens * model.dim * self.itemsize
        return _whole(
            {
                "gradients": reductions * gather * self.sent_size,
                "weights": gathers * gather * self.itemsize,
                "activations": all_reduces * 4 * (self.tp - 1) / self.tp * activations,
            }
        )


def _kv_dim(model: LMModel) -> int:
    return model.dim // model.heads * (model.kv_heads or model.heads)


def _token_shares(config: LMConfig) -> int:
    return config.parallel.model_parallel_size if config.parallel.sequence_parallel else 1


def _compiles(config: LMConfig, on_gpu: bool) -> bool:
    return on_gpu if config.train.compile is None else config.train.compile


def _whole(parts: dict[str, float]) -> dict[str, int]:
    return {name: round(size) for name, size in parts.items()}
