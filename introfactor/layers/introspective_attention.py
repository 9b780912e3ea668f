"""Introspective attention under its published signature."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from introfactor.models.attention import Introspective, Rotation
from introfactor.models.initial import start_lm_parameter
from introfactor.models.split import Split, placement_of


class IntrospectiveAttention(Introspective):
    """Attention in several paths, of which each also attends to the keys of those before it.

    With `args.model_parallel_size` above 1, torch.distributed must be initialised, and the heads are split over
    Megatron's tensor-parallel group. Its ranks pass the same input and get the same output. For one seed of torch's,
    the whole layer starts the same at every size.
    """

    def __init__(self, args: Any, embed_dim: int, num_heads: int, num_introspective_layers: int = 3) -> None:
        size = getattr(args, "model_parallel_size", 1)
        if min(embed_dim, num_heads, num_introspective_layers, size) < 1:
            raise ValueError("embed_dim, num_heads, num_introspective_layers and model_parallel_size must be positive")
        if embed_dim % (2 * num_heads):
            raise ValueError(f"embed_dim {embed_dim} must give each of the {num_heads} heads an even size")
        if num_heads % size:
            raise ValueError(f"model_parallel_size {size} must divide num_heads {num_heads}")
        seed, split = [int(torch.randint(2**62, (), device="cpu"))], Split()
        if size > 1:
            if not dist.is_initialized():
                raise ValueError(f"model_parallel_size {size} needs torch.distributed.init_process_group first")
            from introfactor.parallel.megatron import MegatronSplit, initialized_group

            split = MegatronSplit(group := initialized_group(size))
            dist.broadcast_object_list(seed, group=group, group_src=0)
        super().__init__(split, embed_dim, num_heads, num_heads, num_introspective_layers)
        for name, parameter in self.named_parameters():
            start_lm_parameter(parameter.data.zero_(), name, placement_of(parameter), seed[0])

    def forward(  # type: ignore[override]
        self, x: Tensor, rel_pos: Rotation, attn_mask: Tensor | None = None, is_causal: bool = False
    ) -> Tensor:
        """x and the result are [batch, T, embed_dim], and rel_pos is (cos, sin), each [T, head_dim / 2].

        `attn_mask` is [T, T], [batch, T, T] or [batch or 1, num_heads or 1, T or 1, T]. It is added to the scores, or
        is True where a query may look. Without it and without `is_causal`, every position sees every other.
        """
        if x.dim() != 3 or x.shape[2] != self.dim:
            raise ValueError(f"x must be [batch, T, {self.dim}], not {list(x.shape)}")
        expected = (x.shape[1], self.head_dim // 2)
        if any(table.shape != expected for table in rel_pos):
            raise ValueError(f"rel_pos must be (cos, sin), each {list(expected)}, not {list(rel_pos[0].shape)}")
        if attn_mask is not None:
            if attn_mask.dtype != torch.bool and not attn_mask.is_floating_point():
                raise ValueError(f"attn_mask must be bool (True: may look) or additive floats, not {attn_mask.dtype}")
            if attn_mask.dim() == 3:
                attn_mask = attn_mask[:, None]
            elif attn_mask.dim() == 4 and attn_mask.shape[1] > 1:
                attn_mask = attn_mask.chunk(self.split.size, dim=1)[self.split.rank]
        return super().forward(x.flatten(0, 1), rel_pos, attn_mask, is_causal).view(x.shape)
