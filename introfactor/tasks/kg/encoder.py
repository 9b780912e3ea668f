"""Text to vectors, through a frozen Hugging Face model."""

from pathlib import Path

import numpy as np
import torch

from introfactor.errors import UserError
from introfactor.parallel.world import World

_TEXTS_AT_ONCE = 64


class Encoder:
    """A text's vector is the mean of its tokens' last hidden states, scaled to length 1."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        try:
            import transformers
        except ImportError:
            raise UserError("features.text needs transformers: pip install transformers.") from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            model = transformers.AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"features.encoder: {folder} is not a text encoder with safetensors weights: "
                + " ".join(str(error).split())[:300]
            ) from None
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._model = model.to(World.alone().device, torch.float32).eval()
        self._max_tokens = min(max_tokens, self._tokenizer.model_max_length)

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> np.ndarray:
        # Texts of like length need little padding.
        order, vectors = np.argsort([len(text) for text in texts], kind="stable"), []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = [texts[index] for index in order[start : start + _TEXTS_AT_ONCE]]
            tokens = self._tokenizer(
                batch, padding=True, truncation=True, max_length=self._max_tokens, return_tensors="pt"
            ).to(self._model.device)
            states = self._model(input_ids=tokens.input_ids, attention_mask=tokens.attention_mask).last_hidden_state
            vectors.append(torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(1)).cpu())
        return torch.cat(vectors).numpy()[order.argsort()]
