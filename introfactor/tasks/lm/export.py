"""A checkpoint as a folder that Hugging Face transformers loads. Writing it does not need transformers."""

import json
import math
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file

from introfactor import models
from introfactor.data import Corpus, tokenizing
from introfactor.data.storage import building
from introfactor.data.tokenizer_sources import TOKENIZER, TOKENIZER_CONFIG
from introfactor.errors import UserError
from introfactor.models.decoder import Architecture
from introfactor.runs.checkpoints import Checkpoint
from introfactor.tasks.lm.origin import EXPORT_FORMAT, MODEL_TYPE

PREFIX = "model."
"""Before a parameter's name: the wrapper keeps the decoder as `model`."""
SHARD_BYTES = 2 * 10**9
"""About the largest file, and so the most of the model that is in memory at once."""

_MODEL_FILES = ("decoder", "attention", "blocks", "flash", "short", "head", "split", "group", "tiles")
_WRAPPER = "modeling_introfactor"


def write_export(folder: Path, checkpoint: Checkpoint, shape: Architecture, context: int, corpus: Corpus) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already, and an export overwrites nothing. Choose a new or empty folder.")
    end = corpus.end_of_text
    tokens = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    config = {
        "model_type": MODEL_TYPE,
        "format": EXPORT_FORMAT,
        "architectures": ["IntrofactorForCausalLM"],
        "auto_map": {
            "AutoConfig": f"{_WRAPPER}.IntrofactorConfig",
            "AutoModelForCausalLM": f"{_WRAPPER}.IntrofactorForCausalLM",
        },
        "dtype": "float32",
        "step": checkpoint.step,
        "context": context,
        **asdict(shape),
        **tokens,
    }
    with building(folder.resolve()) as draft:
        _write_json(draft / "config.json", config)
        _write_json(draft / "generation_config.json", tokens)
        _write_weights(draft, checkpoint)
        _write_code(draft)
        if corpus.tokenizer_file:
            _write_tokenizer(draft, corpus.tokenizer_file, end, context)


def _write_weights(folder: Path, checkpoint: Checkpoint) -> None:
    sizes = {name: 4 * math.prod(shape) for name, shape in checkpoint.shapes.items() if "/" not in name}
    shards: list[list[str]] = []
    for name, size in sizes.items():
        if not shards or sum(map(sizes.__getitem__, shards[-1])) + size > SHARD_BYTES:
            shards.append([])
        shards[-1].append(name)
    homes: dict[str, str] = {}
    for number, names in enumerate(shards, 1):
        file = f"model-{number:05d}-of-{len(shards):05d}.safetensors" if len(shards) > 1 else "model.safetensors"
        try:
            save_file({PREFIX + name: checkpoint.read(name) for name in names}, folder / file, {"format": "pt"})
        except SafetensorError as error:  # Its word for a full disk.
            raise OSError(error) from None
        shutil.copymode(folder / "config.json", folder / file)  # The library leaves it readable by its owner alone.
        homes |= {PREFIX + name: file for name in names}
    if len(shards) > 1:
        index = {"metadata": {"total_size": sum(sizes.values())}, "weight_map": homes}
        _write_json(folder / "model.safetensors.index.json", index)


def _write_code(folder: Path) -> None:
    for name in _MODEL_FILES:
        shutil.copyfile(Path(models.__file__).with_name(f"{name}.py"), folder / f"{name}.py")
    wrapper = Path(__file__).with_name(f"{_WRAPPER}.py").read_text(encoding="utf-8")
    (folder / f"{_WRAPPER}.py").write_text(wrapper.replace("from introfactor.models.", "from ."), encoding="utf-8")


def _write_tokenizer(folder: Path, file: Path, end: int | None, context: int) -> None:
    tokenizer = tokenizing.load_tokenizer(file)
    if tokenizer.num_special_tokens_to_add(False):
        tokenizer.post_processor = None  # Training put none of them around a text.
    (folder / TOKENIZER).write_text(tokenizer.to_str(), encoding="utf-8")
    special: dict[str, str | None]
    if end is None:
        # transformers gives it the id after the vocabulary, which the wrapper allows for.
        special = {"pad_token": "<|pad|>"}
    else:
        special = dict.fromkeys(("bos_token", "eos_token", "pad_token"), tokenizer.id_to_token(end))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": context,
        "clean_up_tokenization_spaces": False,
        **special,
    }
    _write_json(folder / TOKENIZER_CONFIG, config)


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
