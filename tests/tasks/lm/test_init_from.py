import json
import shutil

import pytest
import torch

from introfactor import load
from introfactor.config import load_config
from introfactor.errors import UserError
from introfactor.models.split import Placement
from introfactor.parallel.world import World
from introfactor.runs import Run
from introfactor.tasks.lm.origin import Origin, training_corpus
from introfactor.tasks.lm.weights import open_weights
from tests.comparing import lines, tensors
from tests.tasks.lm.trained_runs import SMALL


def config_from(runs, tmp_path, origin, *overrides):
    paths = [f"data.path={runs.root / 'other.txt'}", f"run_dir={tmp_path / 'run'}", f"cache_dir={tmp_path / 'cache'}"]
    return load_config("lm", [*SMALL.split(), *paths, f"init_from={origin}", *overrides])


@pytest.mark.parametrize("name", ["from run", "from export"])
def test_a_run_starts_from_its_origin_s_weights(runs, name):
    """One is under ZeRO-3, and the other under tensor parallelism."""
    assert runs.results[name] == [True, True]
    found, expected = tensors(runs.root / name), tensors(runs.root / "bytes")
    for key in (key for key in expected if "/" not in key):
        assert torch.equal(found[key], expected[key]), key


def test_it_takes_the_origin_s_tokenizer_and_resumes_without_the_origin(runs):
    assert (runs.results["stopped"], runs.results["resumed"]) == ([False, False], [True, True])
    assert [line["step"] for line in lines(runs.root / "resumed")] == [1, 2, 3, 4]
    found, expected = (load(runs.root / name).corpus.tokenizer_file.read_text() for name in ("resumed", "characters"))
    assert found == expected


def test_a_resume_does_not_tokenise_again(runs, tmp_path):
    standard = "model.attention=standard", "model.tie_embeddings=true"
    new = config_from(runs, tmp_path, runs.root / "characters-export", *standard)
    resumed = new.model_copy(update={"run_dir": runs.root / "resumed"})
    assert training_corpus(new).folder == training_corpus(resumed).folder


@pytest.mark.parametrize("origin", ["bytes", "bytes-export", "bytes/checkpoints/step-00000050"])
def test_another_architecture_is_refused_with_the_settings_that_mend_it(runs, tmp_path, origin):
    wrong = "model.layers=3", "model.tie_embeddings=true", "model.context=8"
    with pytest.raises(UserError, match=r"model.layers is 3.* Add model.layers=2 model.tie_embeddings=false$") as error:
        training_corpus(config_from(runs, tmp_path, runs.root / origin, *wrong))
    assert not (tmp_path / "cache").exists()
    mend = str(error.value).rpartition("Add ")[2].split()
    assert training_corpus(config_from(runs, tmp_path, runs.root / origin, *wrong, *mend)).vocab_size == 257


def test_a_checkpoint_folder_means_that_step(runs):
    run = Run(runs.root / "resumed")
    step, name = run.checkpoint_steps()[0], "norm.weight"
    open_weights(Origin(run.checkpoint_folder(step)), World()).read_into(out := torch.zeros(32), name, Placement((32,)))
    assert torch.equal(out, tensors(run.folder, step)[name])
    assert not torch.equal(out, tensors(run.folder)[name])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model_type": "llama"}, "holds a llama model"), ({"format": 2}, "Upgrade"), ({"vocab_size": 300}, "of 300")],
)
def test_a_folder_of_another_kind_is_refused(runs, tmp_path, change, message):
    file = shutil.copytree(runs.root / "bytes-export", tmp_path / "export") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(UserError, match=message):
        training_corpus(config_from(runs, tmp_path, file.parent))


def test_a_missing_or_damaged_origin_is_refused(runs, tmp_path):
    with pytest.raises(UserError, match="neither a run nor an export"):
        Origin(tmp_path / "nothing")
    file = shutil.copytree(runs.root / "bytes-export", tmp_path / "export") / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UserError, match="is damaged"):
        open_weights(Origin(file.parent), World())
    file.unlink()
    with pytest.raises(UserError, match=r"has no norm\.weight"):
        open_weights(Origin(file.parent), World()).read_into(torch.zeros(32), "norm.weight", Placement((32,)))
