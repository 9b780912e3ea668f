import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, processors

from introfactor import load, models
from introfactor.errors import UserError
from introfactor.parallel.world import World
from introfactor.tasks.lm import export
from tests.tasks.lm.trained_runs import defined_logits

PROMPTS = ["the quick br", "jumps"]


@pytest.fixture(scope="module")
def transformers(tmp_path_factory):
    library = pytest.importorskip("transformers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path_factory.mktemp("modules")))
        yield library


def open_export(transformers, folder, **options):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, trust_remote_code=True, output_loading_info=True, **options
    )
    assert not any(report.values())
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)


@pytest.fixture(scope="module", params=["bytes", "characters"])
def opened(request, runs, transformers):
    """`bytes` is introspective and was trained under TP 2. `characters` is tied, and has no end-of-text token."""
    return runs.root / request.param, *open_export(transformers, runs.root / f"{request.param}-export")


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_has_the_run_s_logits_and_loss(opened, side):
    run, model, tokenizer = opened
    batch = tokenizer(PROMPTS, padding=True, padding_side=side, return_tensors="pt")
    real = batch.attention_mask.bool()
    output = model(**batch, labels=batch.input_ids.where(real & (real.cumsum(1) > 1), -100))
    assert output.logits.isfinite().all()
    losses = []
    for row, prompt in enumerate(PROMPTS):
        tokens = torch.tensor(load(run)._text.encode(prompt))
        expected = defined_logits(run, tokens[None])[0]
        torch.testing.assert_close(output.logits[row, real[row]].double(), expected, rtol=0, atol=1e-4)
        losses.append(torch.nn.functional.cross_entropy(expected[:-1], tokens[1:], reduction="none"))
    assert output.loss.item() == pytest.approx(torch.cat(losses).mean().item(), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
def test_generate_gives_the_run_s_text(opened, options):
    run, model, tokenizer = opened
    batch = tokenizer(PROMPTS, padding=True, padding_side="left", return_tensors="pt")
    drawn = model.generate(**batch, max_new_tokens=4, **options)[:, -4:]
    assert tokenizer.batch_decode(drawn) == [load(run).generate(prompt, 4, temperature=0) for prompt in PROMPTS]


def test_beam_search_reorders_every_path_s_cache(opened):
    _, model, tokenizer = opened
    batch = tokenizer(PROMPTS, padding=True, padding_side="left", return_tensors="pt")
    options = {"num_beams": 3, "num_return_sequences": 3, "return_dict_in_generate": True, "output_scores": True}
    cached, plain = (model.generate(**batch, max_new_tokens=4, use_cache=use, **options) for use in (True, False))
    assert torch.equal(cached.sequences, plain.sequences)
    torch.testing.assert_close(cached.sequences_scores, plain.sequences_scores, rtol=0, atol=1e-4)


def test_it_saves_again_and_loads_in_bf16(opened, transformers, tmp_path):
    run, model, tokenizer = opened
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    narrow, tokenizer = open_export(transformers, tmp_path, dtype=torch.bfloat16)
    is_tied = narrow.get_output_embeddings().weight is narrow.get_input_embeddings().weight
    assert is_tied == (run.name == "characters")
    batch = tokenizer(PROMPTS[0], return_tensors="pt")
    found, expected = narrow(**batch).logits, model(**batch).logits
    assert found.dtype == torch.bfloat16
    assert (found - expected).norm() < 0.05 * expected.norm()


def test_a_model_from_the_config_alone_can_be_trained(opened, transformers):
    _, model, tokenizer = opened
    fresh = transformers.AutoModelForCausalLM.from_config(model.config, trust_remote_code=True)
    tokens = tokenizer(PROMPTS[0], return_tensors="pt").input_ids
    fresh(tokens, labels=tokens).loss.backward()
    assert all(0 < parameter.grad.norm() < 1e3 for parameter in fresh.parameters())


def test_a_large_model_is_sharded(runs, transformers, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "SHARD_BYTES", 60_000)
    load(runs.root / "bytes").export(tmp_path)
    assert len(list(tmp_path.glob("model-*-of-*.safetensors"))) > 2
    sharded, whole = (open_export(transformers, folder)[0] for folder in (tmp_path, runs.root / "bytes-export"))
    torch.testing.assert_close(sharded.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_the_tokenizer_adds_no_token_that_training_did_not(runs, transformers, tmp_path):
    trained = load(runs.root / "bytes")
    tokenizer = Tokenizer.from_file(str(trained.corpus.tokenizer_file))
    tokenizer.post_processor = processors.TemplateProcessing("<|endoftext|> $A", None, [("<|endoftext|>", 256)])
    trained.corpus.tokenizer_file = tmp_path / "tokenizer.json"
    tokenizer.save(str(trained.corpus.tokenizer_file))
    trained.export(tmp_path / "export")
    assert open_export(transformers, tmp_path / "export")[1]("é a").input_ids == list("é a".encode())


def test_it_loads_without_introfactor(runs, transformers, tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["introfactor", "deepspeed", "megatron"]))
from transformers import AutoModelForCausalLM, AutoTokenizer
model, tokenizer = (kind.from_pretrained(sys.argv[1], trust_remote_code=True) for kind in (AutoModelForCausalLM, AutoTokenizer))
print(tokenizer.decode(model.generate(**tokenizer("jumps", return_tensors="pt"), max_new_tokens=8)[0]))
"""  # noqa: E501
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", script, str(runs.root / "bytes-export")]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert done.stdout == "jumps over th\n", done.stderr


def test_it_holds_the_model_s_own_files_and_no_pickle(runs):
    folder = runs.root / "bytes-export"
    assert {path.suffix for path in folder.iterdir()} == {".py", ".json", ".safetensors"}
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1
    assert json.loads((folder / "config.json").read_text())["format"] == 1
    for path in set(folder.glob("*.py")) - {folder / "modeling_introfactor.py"}:
        assert path.read_bytes() == Path(models.__file__).with_name(path.name).read_bytes()


def test_it_overwrites_nothing_and_leaves_nothing_after_a_failure(runs, tmp_path, monkeypatch):
    trained = load(runs.root / "bytes", world=World())
    (tmp_path / "notes.txt").write_text("mine")
    for taken in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(UserError, match="overwrites nothing"):
            trained.export(taken)

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(export, "save_file", full_disk)
    with pytest.raises(UserError, match="No space left"):
        trained.export(tmp_path / "export")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
