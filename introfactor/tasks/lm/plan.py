"""What an `lm` run will cost, from its sizes alone. Nothing here imports torch."""

from introfactor.config.lm import LMModel


def paths_of(model: LMModel) -> int:
    return model.paths if model.attention == "introspective" else 1


def block_matrix_parameters(model: LMModel) -> int:
    kv_dim = model.dim // model.heads * (model.kv_heads or model.heads)
    return model.dim * (paths_of(model) * (model.dim + 2 * kv_dim) + model.dim + 3 * model.feed_forward)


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
