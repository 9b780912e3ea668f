"""The decoder as a Hugging Face causal language model. An export ships this file beside the decoder's own."""

from dataclasses import fields
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache, GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from introfactor.models.attention import Introspective
from introfactor.models.decoder import Architecture, Decoder


class IntrofactorConfig(PreTrainedConfig):
    """The fields of `Architecture`, and `context`, which answer to their usual names as well."""

    model_type = "introfactor"
    has_no_defaults_at_init = True
    keys_to_ignore_at_inference = ["cache", "past_key_values"]  # noqa: RUF012
    attribute_map = {  # noqa: RUF012
        "hidden_size": "dim",
        "intermediate_size": "ffn_dim",
        "max_position_embeddings": "context",
        "num_attention_heads": "heads",
        "num_hidden_layers": "layers",
        "tie_word_embeddings": "tie_embeddings",
    }


class IntrofactorForCausalLM(PreTrainedModel, GenerationMixin):
    config_class = IntrofactorConfig
    _supports_sdpa = True
    _no_split_modules = ["Block"]  # noqa: RUF012
    _tied_weights_keys = {"model.head.weight": "model.embedding.weight"}  # noqa: RUF012

    def __init__(self, config: IntrofactorConfig) -> None:
        super().__init__(config)
        shape = Architecture(**{field.name: getattr(config, field.name) for field in fields(Architecture)})
        decoder: Any = Decoder(shape)
        # The decoder's own pad the vocabulary with further rows, and transformers can resize only plain ones.
        decoder.embedding = nn.Embedding(shape.vocab_size, shape.dim)
        decoder.head = nn.Linear(shape.dim, shape.vocab_size, bias=False)
        self.model = decoder
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: Cache | None = None,
        cache: Cache | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int = 0,
        return_dict: bool | None = None,
        **loss_options: Any,
    ) -> Any:
        """`past_key_values` is what earlier releases of transformers call `cache`."""
        cache = past_key_values if cache is None else cache
        if cache is None and use_cache:
            cache = DynamicCache(config=self.config)
        past = 0 if cache is None else int(cache.get_seq_length())
        slots = torch.arange(past + input_ids.shape[1], device=input_ids.device)
        # A tokenizer without an end-of-text token pads with the id after the vocabulary.
        input_ids = input_ids.masked_fill(input_ids == self.config.vocab_size, 0)

        mask = None
        if attention_mask is not None and attention_mask.dim() == 4:
            mask = attention_mask[..., : len(slots)]
        elif attention_mask is not None and not attention_mask.all():
            # Padding on the left looks at itself, since some kernels give NaN for a query without any key.
            mask = attention_mask.bool()[:, None, None] | (slots[past:, None] == slots)

        def remember(cache: Cache, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
            # A static cache also returns its empty slots.
            return tuple(each[:, :, : len(slots)] for each in cache.update(keys, values, layer))

        caches = None if cache is None else [partial(remember, cache, layer) for layer in range(self.config.layers)]
        positions = slots[past:] if position_ids is None else position_ids
        hidden = self.model.hidden_states(input_ids, positions, mask, caches).unflatten(0, input_ids.shape)
        logits = self.model.head(hidden[:, -logits_to_keep:])
        loss = None if labels is None else self.loss_function(logits, labels, logits.shape[-1], **loss_options)
        output = CausalLMOutputWithPast(loss, logits, cache)
        return output.to_tuple() if return_dict is False else output

    def get_input_embeddings(self) -> nn.Module:
        return self.model.embedding

    def set_input_embeddings(self, embedding: nn.Module) -> None:
        self.model.embedding = embedding

    def get_output_embeddings(self) -> nn.Module:
        return self.model.head

    def set_output_embeddings(self, head: nn.Module) -> None:
        self.model.head = head

    def _init_weights(self, module: nn.Module) -> None:
        """For a model that is built from a config alone."""
        super()._init_weights(module)
        if isinstance(module, Introspective):
            nn.init.normal_(module.w)
            for parameter in (module.path_norms, module.final_norm, module.alpha):
                nn.init.ones_(parameter)
