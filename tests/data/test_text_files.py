"""What users' text files hold, and how each is tokenised or refused."""

import gzip
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from introfactor.config.data import TextData
from introfactor.data import corpus_builder, documents, pin_source, prepare_corpus
from introfactor.errors import UserError
from tests.shared_data import shared_data

DOCUMENTS = ["São Paulo,\nin Brazil.", "  two \u2028 😀", "three"]
JSON_LINES = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in DOCUMENTS)


def as_parquet(**columns):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content)
    return content.getvalue()


def all_tokens(corpus):
    return [token for split in ("train", "valid") for token in corpus.tokens(split, 0, 2**40).tolist()]


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": JSON_LINES},
        {"a.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n")[:-2]},
        {"a.json.gz": gzip.compress(JSON_LINES.encode())},
        {"a.parquet": as_parquet(text=[None, *DOCUMENTS])},
        {
            "a.txt": DOCUMENTS[0].replace("\n", "\r\n"),
            "b/c.txt.gz": gzip.compress(DOCUMENTS[1].encode()),
            "b/d.txt": "",
            "e.md": DOCUMENTS[2],
            ".hidden.txt": "no",
        },
    ],
    ids=["jsonl", "windows", "gzip", "parquet", "folder"],
)
def test_every_form_gives_the_same_tokens(files, write, corpus_of, tmp_path):
    for name, content in files.items():
        write(f"text/{name}", content)
    corpus = corpus_of(tmp_path / "text")
    assert all_tokens(corpus) == [token for text in DOCUMENTS for token in (*text.encode(), 256)]
    assert (corpus.vocab_size, corpus.end_of_text) == (257, 256)
    assert corpus.fingerprint == corpus_of(write("clean.jsonl", JSON_LINES)).fingerprint


def test_empty_documents_and_blank_lines_are_counted(write, corpus_of):
    corpus = corpus_of(write("a.jsonl", '{"body": ""}\n\n{"body": "ab"}\n  \n{"body": null}\n\n'), text_field="body")
    assert all_tokens(corpus) == [97, 98, 256]
    assert corpus.notes == ["Empty documents skipped: 2", "Blank lines skipped: 3"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSON_LINES + '\n{"text": "a\n', "a.jsonl, line 5: not valid JSON"),
        ("a.jsonl", JSON_LINES + '{"id": 1, "body": "a"}', "line 4: there is no field text. The fields are: id, body"),
        ("a.jsonl", '{"text": 7}', "line 1: text is 7, not text"),
        ("a.jsonl", '["text"]', "line 1: not a JSON object"),
        ("a.jsonl", '{"text": "\\ud83d"}', "line 1: not valid JSON"),
        ("a.jsonl", JSON_LINES + json.dumps({"text": "a" * 200}), "line 4: over the limit of 100 characters"),
        ("a.parquet", as_parquet(body=["a"]), "there is no field text. The fields are: body"),
        ("a.txt", "one\ntwo\ncafé".encode("latin-1"), "a.txt, line 3: this is not UTF-8"),
        ("a.txt.gz", "plain", "not a whole gzip file"),
        ("a.txt", "\n", "a.txt holds no text"),
        ("a.jsonl.zst", b"", ".zst is not read"),
    ],
    ids=lambda value: "",
)
def test_a_bad_file_is_refused_with_its_line(name, content, message, write, corpus_of, refusal, monkeypatch):
    monkeypatch.setattr(documents, "MAX_LINE", 100)
    assert message in refusal(corpus_of, write(name, content))


def test_another_encoding_is_read_when_named(write, corpus_of):
    assert bytes(all_tokens(corpus_of(write("a.txt", "café".encode("cp1252")), encoding="cp1252"))).decode() == "café"


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff"), min_size=1).filter(str.strip),
    st.sampled_from(["bytes", "characters"]),
    st.integers(1, 20),
)
def test_built_in_tokenizers_agree_with_their_files(text, name, piece):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "PIECE", piece)
        patch.setattr(corpus_builder, "BATCH_CHARACTERS", 7)
        path = Path(folder) / "a.txt"
        path.write_bytes(text.encode())
        corpus = prepare_corpus(TextData(path=str(path), tokenizer=name), Path(folder))
        tokenizer = Tokenizer.from_file(str(corpus.tokenizer_file))
        assert all_tokens(corpus) == tokenizer.encode(text).ids
        assert tokenizer.decode(all_tokens(corpus)) == text


def test_shakespeare_is_split_as_in_nanogpt(corpus_of):
    corpus = corpus_of(shared_data("tinyshakespeare"), tokenizer="characters")
    assert (corpus.vocab_size, corpus.num_tokens("train"), corpus.num_tokens("valid")) == (65, 1_003_854, 111_540)
    assert corpus.end_of_text is None and corpus.tokens("train", 0, 5).tolist() == [18, 47, 56, 57, 58]


def test_another_corpus_is_read_with_a_runs_tokenizer(write, corpus_of, refusal):
    tokenizer_file = corpus_of(write("a.txt", "abc\n"), tokenizer="characters").tokenizer_file
    other = corpus_of(write("b.txt", "cab"), tokenizer_file, valid_fraction=1)
    assert other.num_tokens("train") == 0 and other.tokens("valid", 0, 9).tolist() == [3, 1, 2]
    assert "c.txt, line 3: the tokenizer has no character 'z'" in refusal(
        corpus_of, write("c.txt", "a\nb\ncz"), tokenizer_file
    )


@pytest.fixture
def large_tokenizer(tmp_path):
    """Word wN has the id N. The file asks for truncation and padding, as an encoder's does."""
    tokenizer = Tokenizer(models.WordLevel({f"w{index}": index for index in range(70_000)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=2)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return str(tmp_path / "tokenizer.json")


def test_ids_over_65535_stay_intact(large_tokenizer, write, corpus_of, refusal):
    path = write("a.jsonl", '{"text": "w69999 w65536 w7"}\n{"text": "w1"}')
    corpus = corpus_of(path, tokenizer=large_tokenizer)
    assert all_tokens(corpus) == [69999, 65536, 7, 1] and "data.end_of_text" in corpus.notes[0]
    write("tokenizer_config.json", '{"eos_token": {"content": "w66000"}}')
    assert all_tokens(corpus_of(path, tokenizer=large_tokenizer)) == [69999, 65536, 7, 66000, 1, 66000]
    chosen = corpus_of(path, tokenizer=large_tokenizer, end_of_text="w5")
    assert corpus_of(path, chosen.tokenizer_file).end_of_text == 5
    assert "has no token <end>" in refusal(corpus_of, path, tokenizer=large_tokenizer, end_of_text="<end>")


def test_a_bad_tokenizer_is_refused(write, corpus_of, refusal):
    path = write("a.txt", "text")
    assert "gone.json does not exist" in refusal(corpus_of, path, tokenizer="gone.json")
    assert "is not a Hugging Face tokenizer.json" in refusal(corpus_of, path, tokenizer=str(write("t.json", "{}")))


def test_a_long_file_has_the_tokens_that_gpt2_gives_it_whole(cache, monkeypatch):
    try:
        data = pin_source(TextData(path="demo:python-docs", tokenizer="openai-community/gpt2"), cache)
    except UserError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")
    monkeypatch.setattr(documents, "PIECE", 2000)
    corpus = prepare_corpus(data, cache)
    [path] = cache.glob("demos/*/python-docs.txt")
    assert all_tokens(corpus) == Tokenizer.from_file(data.tokenizer).encode(path.read_text("utf-8")).ids
    assert (corpus.vocab_size, corpus.end_of_text) == (50257, 50256)


@pytest.fixture
def write_megatron(tmp_path):
    """Writes documents, each a list of sentences, with megatron-core's own builder."""
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    def write_megatron(name, documents, dtype):
        builder = IndexedDatasetBuilder(f"{tmp_path / name}.bin", dtype)
        for sentences in documents:
            for sentence in sentences:
                builder.add_item(torch.tensor(sentence))
            builder.end_document()
        builder.finalize(f"{tmp_path / name}.idx")
        return tmp_path / name

    return write_megatron


@pytest.mark.parametrize(("dtype", "largest"), [(np.uint16, 65535), (np.int32, 69999)])
def test_megatron_files_are_read_in_place(dtype, largest, write_megatron, corpus_of, large_tokenizer):
    prefix = write_megatron("wiki.en_text_document", [[], [[1, 2], [3]], [[largest] * 6], [[4]], []], dtype)
    for path in (prefix, f"{prefix}.bin", f"{prefix}.idx"):
        corpus = corpus_of(path, tokenizer=large_tokenizer)
        assert all_tokens(corpus) == [1, 2, 3, *[largest] * 6, 4] and corpus.num_tokens("valid") == 1
    assert np.load(corpus.folder / "train_documents.npy").tolist() == [0, 3, 9]
    assert corpus.notes == ["Empty documents skipped: 2"] and not list(corpus.folder.glob("*.bin"))


def test_a_folder_of_megatron_files_needs_only_a_vocabulary_size(write_megatron, corpus_of, tmp_path):
    for name, ids in {"a": range(10), "b": range(10, 18), "c": range(18, 20)}.items():
        write_megatron(name, [[list(ids)]], np.uint16)
    corpus = corpus_of(tmp_path, vocab_size=20, valid_fraction=0.25)
    assert all_tokens(corpus) == list(range(20)) and corpus.tokenizer_file is None
    assert set(corpus.sequences(np.arange(60), 4, 0).ravel()) == set(range(15))


def test_bad_megatron_files_are_refused(write_megatron, write, corpus_of, refusal):
    prefix = write_megatron("a", [[[1, 2, 300]]], np.uint16)
    assert "data.vocab_size" in refusal(corpus_of, prefix)
    assert "token 3 has the id 300, outside the vocabulary of 300" in refusal(corpus_of, prefix, vocab_size=300)
    write("a.bin", b"12")
    assert "has 2 bytes, but its index says 6" in refusal(corpus_of, prefix, vocab_size=301)
    write("a.idx", b"other")
    assert "is not a Megatron index" in refusal(corpus_of, prefix, vocab_size=301)


def test_documents_whose_names_resemble_a_split_are_training_data(write, corpus_of, refusal):
    for name in ("notes.md", "web-dev.md", "unit-test.md", "notes_valid.md"):
        folder = write(f"docs/{name}", "0123456789").parent
    corpus = corpus_of(folder)
    assert [corpus.num_tokens(split) for split in ("train", "valid", "test")] == [33, 11, 0]
    write("docs/training.md", "How we train.")
    assert "would not be read" in refusal(corpus_of, folder)


def test_a_spelt_out_end_of_text_is_that_token(write, corpus_of):
    corpus = corpus_of(write("stories.txt", "a<|endoftext|>b"), valid_fraction=1)
    assert corpus.tokens("valid", 0, 3).tolist() == [97, 256, 98]
