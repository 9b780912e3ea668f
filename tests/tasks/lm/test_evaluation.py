import math
from pathlib import Path

import pytest
import torch

from introfactor import load
from introfactor.config.data import TextData
from introfactor.data import prepare_corpus
from introfactor.errors import UserError
from introfactor.models.group import Group
from introfactor.models.head import IGNORED
from introfactor.tasks.lm.batches import Batches
from tests.comparing import lines
from tests.tasks.lm.trained_runs import defined_loss


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Token i of either split is i."""
    folder = tmp_path_factory.mktemp("counting")
    for split in ("train", "valid"):
        (folder / f"{split}.txt").write_text("".join(chr(0x100 + i) for i in range(200)), encoding="utf-8")
    return prepare_corpus(TextData(path=str(folder), tokenizer="characters"), tmp_path_factory.mktemp("cache"))


def on_each_rank(corpus, size, batch_size, micro_batch_size):
    groups = [type("Rank", (Group,), {"rank": rank, "size": size})() for rank in range(size)]
    return [Batches(corpus, 8, batch_size, micro_batch_size, group) for group in groups]


@pytest.mark.parametrize(
    ("ranks", "batch_size", "micro_batch_size"), [(1, 64, None), (3, 4, None), (4, 2, 1), (2, 7, 3)]
)
@pytest.mark.parametrize("count", [1, 8, 9, 199])
def test_each_held_out_token_is_a_target_once(counting, ranks, batch_size, micro_batch_size, count):
    found = [
        list(each.held_out("valid", count)) for each in on_each_rank(counting, ranks, batch_size, micro_batch_size)
    ]
    tokens, targets = torch.tensor([[[each.tolist() for each in pair] for pair in rank] for rank in found]).unbind(2)
    counted = targets != IGNORED
    assert sorted(targets[counted].tolist()) == list(range(1, count + 1))
    assert torch.equal(tokens[counted] + 1, targets[counted])


@pytest.mark.parametrize(("ranks", "micro_batch_size"), [(1, 3), (3, 2), (8, None)])
def test_the_ranks_share_one_global_batch(counting, ranks, micro_batch_size):
    ((_, expected),) = on_each_rank(counting, 1, 7, None)[0].training(5, seed=1)
    found = [
        pair[1] for each in on_each_rank(counting, ranks, 7, micro_batch_size) for pair in each.training(5, seed=1)
    ]
    rows = torch.stack(found).flatten(0, 1)
    assert torch.equal(rows[rows[:, 0] != IGNORED], expected)


@pytest.mark.parametrize("name", ["bytes", "characters"])
def test_validation_and_eval_give_the_defined_loss(runs, name):
    """`characters` has three windows for two ranks, which is less than a batch."""
    trained = load(runs.root / name)
    tokens = trained.corpus.tokens("valid", 0, 10**6)
    loss = defined_loss(runs.root / name, tokens)
    expected = {"loss": loss, "perplexity": math.exp(loss), "tokens": len(tokens) - 1}
    logged = lines(runs.root / name, "valid_loss")[-1]
    assert {key: logged[f"valid_{key}"] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert trained.evaluate() == pytest.approx(expected, rel=1e-4)


def test_all_of_another_corpus_counts_on_any_number_of_ranks(runs):
    tokens = list((runs.root / "other.txt").read_bytes())
    loss = defined_loss(runs.root / "bytes", tokens)
    for scores in (load(runs.root / "bytes").evaluate(data=runs.root / "other.txt"), *runs.results["evaluate"]):
        assert (scores["loss"], scores["tokens"]) == (pytest.approx(loss, rel=1e-4), len(tokens) - 1)


def test_another_corpus_is_read_with_the_run_s_tokenizer(runs, tmp_path):
    (tmp_path / "train.txt").write_text("the dog")
    (tmp_path / "test.txt").write_text("the brown fox")
    trained = load(runs.root / "characters")
    expected = defined_loss(runs.root / "characters", trained._text.encode("the brown fox"))
    assert trained.evaluate("test", tmp_path)["loss"] == pytest.approx(expected, rel=1e-4)
    (tmp_path / "test.txt").write_text("the Ω", encoding="utf-8")
    with pytest.raises(UserError, match="no character 'Ω'"):
        trained.evaluate("test", tmp_path)


def test_an_empty_split_is_refused(runs):
    with pytest.raises(UserError, match="no test tokens"):
        load(runs.root / "bytes").evaluate("test")


def test_a_run_from_another_machine_uses_this_one_s_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "other.txt").write_text("the dog")
    trained = load(Path(__file__).parents[2] / "stored_runs/format-1/lm")
    trained.config = trained.config.model_copy(update={"cache_dir": tmp_path / "other.txt/cache"})
    assert trained.evaluate(data=tmp_path / "other.txt")["tokens"] == 6
    assert (tmp_path / "introfactor/corpora").is_dir()
