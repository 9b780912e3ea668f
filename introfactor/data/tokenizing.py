"""Text to token ids. Every tokenizer is a Hugging Face one; the two built-in ones are only encoded by quicker means."""

from __future__ import annotations

import json
from array import array
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from introfactor.data.tokenizer_sources import TOKENIZER, TOKENIZER_CONFIG
from introfactor.errors import UserError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

END_OF_TEXT = "<|endoftext|>"
_USUAL_ENDS = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
_CODE_POINTS = 0x110000

Encoded = tuple[np.ndarray, np.ndarray]
"""The ids of several texts end to end, and how many each has."""


class UnknownCharacter(Exception):
    """Its arguments are the text's position in the batch, and the character's in the text."""


def byte_tokenizer() -> Tokenizer:
    """Id b is the byte b, and 256 ends a document."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    # ByteLevel spells a printable byte as itself, and the others, in order, as the characters from U+0100.
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    stand_ins = (character for character in alphabet if ord(character) > 255)
    vocabulary = {chr(byte) if chr(byte) in alphabet else next(stand_ins): byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END_OF_TEXT])
    return tokenizer


def character_tokenizer(characters: Iterable[str], with_end: bool) -> Tokenizer:
    """The characters in the order of their code points."""
    from tokenizers import Tokenizer, decoders, models

    vocabulary = {character: index for index, character in enumerate(sorted(characters))}
    # With an unknown-token that the vocabulary lacks, a foreign character is an error and not silently dropped.
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="<unknown character>"))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens([END_OF_TEXT] if with_end else [])
    return tokenizer


def characters_of(texts: Iterable[str]) -> list[str]:
    seen = np.zeros(_CODE_POINTS, bool)
    for text in texts:
        seen[_code_points(text)] = True
    return list(map(chr, np.flatnonzero(seen)))


def load_tokenizer(path: Path) -> Tokenizer:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower.
        raise UserError(f"{path} is not a Hugging Face {TOKENIZER}: {error}. Set data.tokenizer to one.") from None
    # An encoder's file often asks for these, which would cut every document short.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def end_of_text(tokenizer: Tokenizer, source: str | Path, chosen: str | None) -> int | None:
    """The id of the chosen token, else of the one that the file beside `source` names, else of a usual one."""
    if chosen is not None:
        if tokenizer.token_to_id(chosen) is None:
            raise UserError(f"data.end_of_text: the tokenizer {source} has no token {chosen}. Name one that it has.")
        return tokenizer.token_to_id(chosen)
    named = None
    if isinstance(source, Path) and (config := source.with_name(TOKENIZER_CONFIG)).is_file():
        try:
            named = json.loads(config.read_bytes()).get("eos_token")
            named = named["content"] if isinstance(named, dict) else named
        except (ValueError, AttributeError, KeyError) as error:
            raise UserError(f"{config} is not a tokenizer's config: {error}. Mend or remove it.") from None
    ids = (tokenizer.token_to_id(token) for token in (named, *_USUAL_ENDS) if token)
    return next((index for index in ids if index is not None), None)


def save_tokenizer(tokenizer: Tokenizer, end: int | None, folder: Path) -> None:
    (folder / TOKENIZER).write_text(tokenizer.to_str(), encoding="utf-8")
    config = {} if end is None else {"eos_token": tokenizer.id_to_token(end)}
    (folder / TOKENIZER_CONFIG).write_text(json.dumps(config), encoding="utf-8")


def batch_encoder(tokenizer: Tokenizer) -> Callable[[list[str]], Encoded]:
    """The quickest way to encode with `tokenizer`. It adds no special tokens."""
    vocabulary, saved = tokenizer.get_vocab(with_added_tokens=False), tokenizer.to_str()
    quick: Callable[[list[str]], Encoded] | None = _encode_bytes if saved == byte_tokenizer().to_str() else None
    is_of_characters = all(len(token) == 1 for token in vocabulary)
    if is_of_characters and saved in (character_tokenizer(vocabulary, end).to_str() for end in (False, True)):
        table = np.full(_CODE_POINTS, -1, np.int32)
        table[list(map(ord, vocabulary))] = list(vocabulary.values())
        quick = partial(_encode_characters, table=table)

    def encode(texts: list[str]) -> Encoded:
        # Corpora such as TinyStories spell the end of a document out, and the tokenizer reads that as its token.
        if quick and not any(END_OF_TEXT in text for text in texts):
            return quick(texts)
        try:
            encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        except Exception as error:  # tokenizers raises nothing narrower.
            raise UserError(f"The tokenizer cannot encode this text: {error}. Choose another data.tokenizer.") from None
        ids = [array("I", encoding.ids) for encoding in encodings]
        return np.frombuffer(b"".join(ids), np.uintc), _lengths(ids)

    return encode


def _lengths(items: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _encode_bytes(texts: list[str]) -> Encoded:
    encoded = [text.encode() for text in texts]
    return np.frombuffer(b"".join(encoded), np.uint8), _lengths(encoded)


def _encode_characters(texts: list[str], table: np.ndarray) -> Encoded:
    ids, lengths = table[_code_points("".join(texts))], _lengths(texts)
    if ids.min(initial=0) < 0:
        position = int(ids.argmin())
        text = int(np.cumsum(lengths).searchsorted(position, "right"))
        raise UnknownCharacter(text, position - int(lengths[:text].sum()))
    return ids, lengths
