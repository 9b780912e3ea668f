"""Training sequences and held-out tokens. Every character here occurs once, so a token tells where it came from."""

import json
import pickle
import shutil
from itertools import pairwise

import numpy as np
import pytest

from introfactor.data import corpus as corpus_module
from introfactor.data import corpus_builder


def characters(start, stop):
    return "".join(chr(0x4E00 + index) for index in range(start, stop))


@pytest.fixture
def book(write, corpus_of):
    return corpus_of(write("book.txt", characters(0, 1000)), tokenizer="characters")


@pytest.fixture
def articles(write, corpus_of):
    """Document d holds the ids from 5d to 5d + 4, then the end-of-text token."""
    lines = (json.dumps({"text": characters(start, start + 5)}) + "\n" for start in range(0, 1000, 5))
    return corpus_of(write("articles.jsonl", "".join(lines)), tokenizer="characters")


def test_an_epoch_of_one_document_is_its_shuffled_windows_from_a_new_offset(book):
    count, offsets = book.sequences_per_epoch(16), set()
    for epoch in range(6):
        windows = book.sequences(epoch * count + np.arange(count), 16, seed=3)
        starts = windows[:, 0]
        assert windows.dtype == np.int64 and (windows == starts[:, None] + np.arange(17)).all()
        assert sorted(starts) == list(range(starts.min(), starts.min() + 16 * count, 16)) != starts.tolist()
        assert windows.max() < 900
        offsets.add(starts.min())
    assert count == 55 and len(offsets) > 3


@pytest.mark.parametrize("group", [1024, 10])
def test_documents_are_packed_whole_in_a_new_order_each_epoch(group, articles, monkeypatch):
    monkeypatch.setattr(corpus_module, "GROUP_DOCUMENTS", group)
    end, count, neighbours = articles.end_of_text, articles.sequences_per_epoch(16), []
    for epoch in range(2):
        windows = articles.sequences(epoch * count + np.arange(count), 16, seed=0)
        for before, after in (pair for window in windows.tolist() for pair in pairwise(window)):
            assert after % 5 == 0 if before == end else after == (end if before % 5 == 4 else before + 1)
        targets = windows[:, 1:][windows[:, 1:] != end]
        assert len(set(targets)) == len(targets) and targets.max() < articles.tokens("valid", 0, 1)[0]
        neighbours.append(
            {
                (a, c)
                for window in windows.tolist()
                for a, b, c in zip(window, window[1:], window[2:], strict=False)
                if b == end
            }
        )
    assert len(neighbours[0] & neighbours[1]) < len(neighbours[0]) / 3


def test_a_sequence_depends_only_on_its_number_and_the_seed(articles):
    indices = np.array([5, 700, 3, 10**12, 5])
    together, reopened = articles.sequences(indices, 8, 1), pickle.loads(pickle.dumps(articles))
    assert (together[::-1] == [reopened.sequences([index], 8, 1)[0] for index in indices[::-1]]).all()
    assert (together != articles.sequences(indices, 8, 2)).any(1).all()
    assert articles.sequences(indices[:0], 8, 1).shape == (0, 9)


def test_the_shortest_text_is_one_sequence(book, refusal):
    assert book.sequences([0, 1], 899, 0).tolist() == [list(range(900))] * 2
    assert "has 900 tokens, and a sequence needs 901" in refusal(book.sequences_per_epoch, 900)


def test_the_last_tenth_is_held_out_between_documents(book, articles):
    assert book.tokens("valid", 0, 10**6).tolist() == list(range(900, 1000))
    assert (articles.num_tokens("train"), articles.num_tokens("valid")) == (180 * 6, 20 * 6)


def test_only_the_default_held_out_part_is_capped(write, corpus_of, monkeypatch):
    monkeypatch.setattr(corpus_builder, "DEFAULT_MOST_VALID", 30)
    path = write("a.txt", "a" * 1000)
    assert [corpus_of(path, valid_fraction=part).num_tokens("valid") for part in (None, 0, 0.5)] == [30, 0, 500]


def test_a_folder_keeps_its_splits(write, corpus_of, tmp_path):
    texts = {"train": b"to learn", "valid": b"to choose", "test": b"to report"}
    for split, text in texts.items():
        write(f"text/wiki.{split}.txt", text)
    corpus = corpus_of(tmp_path / "text")
    assert {split: bytes(corpus.tokens(split, 0, 99).tolist()) for split in texts} == texts


def test_a_copy_can_be_evaluated_alone_but_not_trained_on(book, corpus_of, tmp_path, cache, refusal):
    book.copy_to(tmp_path / "run" / "corpus")
    shutil.rmtree(cache)
    copy = corpus_of(tmp_path / "run" / "corpus")
    assert (copy.fingerprint, copy.vocab_size, copy.num_tokens("train")) == (book.fingerprint, 1000, 900)
    assert copy.tokens("valid", 2, 4).tolist() == [902, 903] and copy.tokenizer_file.is_file()
    assert "keeps only held-out tokens" in refusal(copy.sequences, [0], 8, 0)
