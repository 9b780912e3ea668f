"""A prompt to tokens, and generated tokens back to text."""

from collections.abc import Iterable, Iterator

from introfactor.data import Corpus, tokenizing
from introfactor.errors import UserError

_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


class Text:
    """Encodes as the run's corpus was encoded."""

    def __init__(self, corpus: Corpus) -> None:
        if corpus.tokenizer_file is None:
            raise UserError(
                "This run was trained on token ids without their tokenizer, so it cannot read or write text. "
                "Export it, and use the tokenizer with transformers."
            )
        self._tokenizer, self._end = tokenizing.load_tokenizer(corpus.tokenizer_file), corpus.end_of_text
        self._encode = tokenizing.batch_encoder(self._tokenizer)

    def encode(self, prompt: str) -> list[int]:
        """An empty prompt is the start of a document."""
        try:
            prompt.encode()
            tokens: list[int] = self._encode([prompt])[0].tolist()
        except UnicodeEncodeError:
            raise UserError("The prompt is not valid text. Pass it in UTF-8.") from None
        except tokenizing.UnknownCharacter as error:
            raise UserError(
                f"The prompt has the character {prompt[error.args[1]]!r}, which the training text never had. "
                "Remove it, or train with data.tokenizer=bytes, which reads any text."
            ) from None
        if tokens:
            return tokens
        if self._end is None:
            raise UserError("The prompt is empty, and this run has no end-of-text token to start from. Give a prompt.")
        return [self._end]

    def decode(self, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text of `tokens` in pieces of whole characters. One that is unfinished at the end is left out.

        A token's text depends on those before it. The library's DecodeStream allows for that, but raises when a
        byte-fallback tokenizer is given bytes that are not UTF-8, which a model may well draw.
        """
        before, waiting = prompt, []
        for token in tokens:
            waiting.append(token)
            known, text = self._tokenizer.decode(before), self._tokenizer.decode(before + waiting)
            if len(text) > len(known) and not text.endswith(_REPLACEMENT):
                yield text[len(known) :] if text.startswith(known) else self._tokenizer.decode(waiting)
                before, waiting = waiting, []
