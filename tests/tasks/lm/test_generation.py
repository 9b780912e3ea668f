import os
import subprocess
import sys
from collections import Counter

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers

from introfactor import load
from introfactor.config.data import TextData
from introfactor.config.lm import LMModel
from introfactor.data import prepare_corpus
from introfactor.errors import UserError
from introfactor.models.decoder import Decoder
from introfactor.parallel.world import World
from introfactor.tasks.lm.generation import Reader, Sampling
from introfactor.tasks.lm.task import architecture
from introfactor.tasks.lm.text import Text
from tests.tasks.lm.trained_runs import CONTEXT, defined_logits

WORDS = 70


def random_decoder(**settings):
    model = Decoder(architecture(LMModel(**{"dim": 32, "layers": 2, "heads": 4, **settings}), WORDS)).double()
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(std=0.3)
    return model


@pytest.fixture(scope="module")
def trained(runs):
    return load(runs.root / "bytes")


@pytest.mark.parametrize("settings", [{}, {"attention": "standard"}, {"kv_heads": 2}, {"paths": 1}], ids=str)
def test_cached_logits_equal_the_full_pass(settings):
    model, tokens = random_decoder(**settings), torch.randint(WORDS, (12,))
    reader, expected = Reader(model, 12), model(tokens[None])[0]
    for start, stop in ((0, 4), (4, 5), (5, 6), (6, 11), (11, 12)):
        torch.testing.assert_close(reader.read(tokens[start:stop].tolist()), expected[stop - 1], rtol=0, atol=1e-10)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.1)])
def test_cached_logits_on_a_gpu(dtype, tolerance):
    model, tokens = random_decoder(dim=64, kv_heads=2), torch.randint(WORDS, (12,))
    expected = model(tokens[None])[0, 3:]
    reader = Reader(model.to("cuda", dtype), 16)
    found = torch.stack([reader.read(piece.tolist()) for piece in tokens.split([4, *[1] * 8])]).cpu()
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(("window", "starts"), [(6, [2, 5, 5, 5, 8, 8, 8, 11]), (1, range(7, 15))])
def test_a_full_window_starts_again_from_its_later_half(window, starts):
    model, tokens = random_decoder(), torch.randint(WORDS, (15,))
    reader = Reader(model, window)
    for stop, start in enumerate(starts, 8):
        found = reader.read(tokens[0 if stop == 8 else stop - 1 : stop].tolist())
        torch.testing.assert_close(found, model(tokens[None, start:stop])[0, -1], rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 99}, [1, 4, 2, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
    ],
    ids=str,
)
def test_tokens_are_drawn_with_the_right_probabilities(options, weights):
    logits, generator = torch.tensor([1.0, 4, 2, 3]).log(), torch.Generator().manual_seed(0)
    sampling = Sampling(**options)
    counts = Counter(sampling.draw(logits, generator) for _ in range(1500))
    assert set(counts) == {word for word in range(4) if weights[word]}
    assert [counts[word] / 1500 for word in range(4)] == pytest.approx([w / sum(weights) for w in weights], abs=0.04)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_k": 0},
        {"top_p": 0},
        {"seed": 2**64},
        {"max_tokens": 0},
    ],
    ids=str,
)
def test_impossible_options_are_refused_before_anything_is_drawn(trained, options):
    with pytest.raises(UserError, match=f"{next(iter(options))} is .* should be"):
        trained.stream("the", **options)


def test_greedy_text_follows_the_definition(runs, trained):
    tokens = list(b"the q")
    for _ in range(6):
        tokens.append(int(defined_logits(runs.root / "bytes", [tokens])[0, -1].argmax()))
    assert trained.generate("the q", 6, temperature=0).encode() == bytes(tokens[5:])


def test_it_goes_past_the_context_and_stops_at_the_end_of_text(trained):
    assert len("the quick brown fox") > CONTEXT
    assert trained.generate("the q", 100, temperature=0) == "uick brown fox"


def test_a_stream_has_whole_characters(trained):
    assert list(trained.stream("na", temperature=0)) == list("ïve café €5.")
    assert trained.generate("naïve café ", 2, temperature=0) == ""


def test_a_seed_repeats_a_text(trained):
    first, again, other, free, another = (
        trained.generate("", 20, temperature=50, top_k=30, seed=seed) for seed in (1, 1, 2, None, None)
    )
    assert first == again != other
    assert free != another or not free


def test_a_long_prompt_is_cut_with_a_word(trained, capsys):
    tail = "x the quick brow"
    assert trained.generate("z" * 50 + tail, 3, temperature=0) == trained.generate(tail, 3, temperature=0)
    assert capsys.readouterr().err.count(f"reads the last {CONTEXT}") == 1


@pytest.mark.parametrize(
    ("prompt", "message"), [("the Ω", "character 'Ω'"), ("", "Give a prompt"), ("\udcff", "not valid text")]
)
def test_prompts_that_a_vocabulary_of_characters_cannot_read(runs, prompt, message):
    with pytest.raises(UserError, match=message):
        load(runs.root / "characters").generate(prompt)


def test_a_byte_fallback_tokenizer_keeps_its_spaces_and_survives_stray_bytes(tmp_path):
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": 256, "a": 257}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "text.txt").write_text("a a a a a a")
    data = TextData(path=str(tmp_path / "text.txt"), tokenizer=str(tmp_path / "tokenizer.json"))
    text = Text(prepare_corpus(data, tmp_path))
    pieces = text.decode(text.encode("a"), [256, 256, 257, *"€é".encode(), 0xFF, 257, 256, 257])
    assert list(pieces) == [" ", " ", "a", "€", "é", "\N{REPLACEMENT CHARACTER}a", " ", "a"]


@pytest.mark.gpu
def test_a_gpu_computes_in_the_run_s_precision(runs):
    exact, fast = load(runs.root / "bytes", world=World.alone()), load(runs.root / "bytes", world=World.alone())
    train = fast.config.train.model_copy(update={"precision": "auto"})
    fast.config = fast.config.model_copy(update={"train": train})
    assert (exact.model.head.weight.dtype, fast.model.head.weight.dtype) == (torch.float32, torch.bfloat16)
    assert fast.evaluate()["loss"] == pytest.approx(exact.evaluate()["loss"], abs=0.02)
    assert fast.generate("the q", temperature=0) == "uick brown fox"


def test_the_command_prints_the_text_without_the_training_libraries(runs):
    command = [sys.executable, "-X", "importtime", "-m", "introfactor", "generate", str(runs.root / "bytes")]
    options = ["--prompt", "naïve", "--top-k", "1", "--seed", "3"]
    done = subprocess.run([*command, *options], capture_output=True, env=os.environ | {"PYTHONUTF8": "1"}, check=True)
    assert done.stdout.decode() == "naïve café €5.\n"
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.decode().splitlines()}
    assert "torch" in imported
    assert not imported & {"deepspeed", "megatron", "transformers"}
