"""What a run folder does when a run is repeated, changed, damaged or poisoned."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from introfactor import load
from introfactor.config import load_config
from introfactor.errors import UserError
from introfactor.launcher import join
from introfactor.parallel.world import World
from introfactor.runs import Run, checkpoints, history
from introfactor.tasks.kg.task import KGTask
from introfactor.tasks.task import EngineNeeds
from introfactor.training.engine_options import engine_options
from tests.comparing import assert_identical, lines, tensors
from tests.ranks import run_on_ranks, train_recipe
from tests.training import rank_cases

SMALL = {
    "kg-demo": "data.path=demo:genealogy:60 model.dim=8 train.batch_size=64",
    "lm-demo": "model.dim=16 model.layers=1 model.context=8 train.batch_size=4 train.eval_tokens=64",
}
COMMON = "train.steps=12 train.log_every=1 train.checkpoint_every=4 train.precision=fp32 train.compile=false"
STORED = Path(__file__).parents[1] / "stored_runs"


@pytest.fixture(scope="module")
def world():
    with join() as world:
        yield world


@pytest.fixture
def train(world, tmp_path):
    def train(settings="", recipe="kg-demo", name="run", stop_at=None):
        overrides = [*f"{SMALL[recipe]} {COMMON} {settings}".split(), f"run_dir={tmp_path / name}"]
        return train_recipe(world, recipe, overrides, stop_at)

    return train


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path / "run")


def saved(run):
    return sorted(path.name for path in run.checkpoints_folder.iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "run.json"}


@pytest.mark.parametrize("recipe", SMALL)
def test_after_a_kill_each_step_is_logged_once(train, run, tmp_path, recipe):
    assert train(recipe=recipe, name="unbroken") is True
    assert train(recipe=recipe, stop_at=7) is False
    shutil.rmtree(run.checkpoint_folder(7))
    (run.checkpoints_folder / ".step-00000008.draft").mkdir()
    with run.metrics_file.open("a") as file:
        file.write('{"step": 8, "lo')
    assert train(recipe=recipe) is True
    assert_identical(run.folder, tmp_path / "unbroken")
    assert saved(run) == ["step-00000008", "step-00000012"]
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([line["loss"] for line in lines(run.folder)])


def test_a_finished_run_says_so_and_goes_on_only_if_made_longer(train, run, capsys):
    train()
    before = contents(run.folder)
    assert train() is True and train("train.steps=5") is True
    assert capsys.readouterr().err.count("already finished, at step 12") == 2
    assert contents(run.folder) == before
    assert train("train.steps=14") is True
    assert [line["step"] for line in lines(run.folder)] == list(range(1, 15))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.dim=16 seed=1", "seed was 0, now 1; model.dim was 8, now 16"),
        ("train.learning_rate=0.5", "train.learning_rate was 0.1, now 0.5"),
        ("data.path=demo:genealogy:61", "other data"),
    ],
)
def test_other_settings_or_data_are_refused_and_nothing_is_overwritten(train, run, change, message):
    train(stop_at=5)
    before = contents(run.folder)
    assert message in train(change)
    assert contents(run.folder) == before


def test_a_folder_that_is_not_a_run_is_left_alone(train, run):
    run.data_folder.mkdir(parents=True)
    (run.data_folder / "mine.tsv").write_text("a\tb\tc\n")
    assert "is not a run, yet holds data" in train()
    assert [path.name for path in contents(run.folder)] == ["mine.tsv"]


def test_a_second_job_on_one_folder_is_refused(train, run):
    with run.lock():
        assert run.is_locked()
        assert "Another job is training" in train()
    assert not run.is_locked() and train() is True


def test_the_newest_the_best_and_the_named_checkpoints_are_kept(train, run, monkeypatch):
    scores = iter([0.1, 0.5, 0.2, 0.3, 0.4, 0.45])
    monkeypatch.setattr(KGTask, "validate", lambda *_: {"mrr": next(scores)})
    train("train.eval_every=2 train.checkpoint_every=1 train.keep_last=3 train.keep_steps=[3,7]")
    assert run.checkpoint_steps() == [3, 4, 7, 10, 11, 12]
    for choice, step in (("best", 4), ("last", 12), ("7", 7)):
        assert history.choose(run, choice, World()).step == step
    with pytest.raises(UserError, match=r"one of \[3, 4, 7"):
        load(run.folder, 5)


@pytest.mark.parametrize("step", [6, 12])
def test_a_validation_cut_off_by_a_stop_or_a_crash_loses_nothing(train, run, tmp_path, monkeypatch, step):
    def crash(*_):
        raise OSError(errno.EIO, "Input/output error")

    train("train.eval_every=6", name="unbroken")
    assert train("train.eval_every=6", stop_at=step) is False
    assert run.checkpoint_steps()[-1] == step and len(lines(run.folder, "valid_mrr")) == step // 6 - 1
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "replace_state", crash)
        assert "Input/output error" in train("train.eval_every=6")
    assert train("train.eval_every=6") is True
    assert_identical(run.folder, tmp_path / "unbroken")
    found, expected = (lines(folder, "valid_mrr") for folder in (run.folder, tmp_path / "unbroken"))
    assert [line["step"] for line in found] == [6, 12]
    assert [line["valid_mrr"] for line in found] == pytest.approx([line["valid_mrr"] for line in expected], abs=1e-3)


def test_patience_ends_a_run_and_survives_a_resume(train, run, monkeypatch):
    scores = iter([0.1, 0.5, 0.2, 0.3])
    monkeypatch.setattr(KGTask, "validate", lambda *_: {"mrr": next(scores)})
    assert train("train.eval_every=2 train.patience=2", stop_at=7) is False
    assert train("train.eval_every=2 train.patience=2") is True
    assert (run.progress().state, run.progress().step, run.progress().best_step) == ("finished", 8, 4)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("pattern", ["model*", "optimizer*", "manifest.json"])
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: os.truncate(path, 50)])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(train, run, tmp_path, capsys, pattern, damage):
    train(name="unbroken")
    train(stop_at=7)
    damage(next(run.checkpoint_folder(7).glob(pattern)))
    assert train() is True
    assert "step-00000007 is damaged" in (said := capsys.readouterr().err) and "Resuming after step 4" in said
    assert_identical(run.folder, tmp_path / "unbroken")
    assert len(list(run.checkpoints_folder.glob("damaged-step-00000007*"))) == 1


def test_a_run_with_no_intact_checkpoint_does_not_start_over(train, run):
    train(stop_at=3)
    flip_a_bit(next(run.checkpoint_folder(3).glob("model*")))
    before = contents(run.folder)
    assert "No intact checkpoint is left" in train()
    assert contents(run.folder) == before


def test_a_full_disk_during_a_save_leaves_the_previous_checkpoint(train, run, tmp_path, monkeypatch):
    def fill_up(_, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    train(name="unbroken")
    train(stop_at=5)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_file", fill_up)
        assert "No space left on device" in train()
    assert saved(run) == ["step-00000004", "step-00000005"]
    assert train() is True
    assert_identical(run.folder, tmp_path / "unbroken")


def test_a_fault_on_one_rank_stops_all_and_poisons_nothing(tmp_path):
    cases = {}
    for recipe, fault in [("kg-demo", "loss"), ("kg-demo", "cache"), ("lm-demo", "loss"), ("lm-demo", "disk")]:
        settings = f"{SMALL[recipe]} {COMMON} train.log_every=5 run_dir={tmp_path}/{recipe}-{fault}"
        cases[recipe, fault] = (rank_cases.train_with_fault, recipe, settings.split(), fault)
    for (recipe, fault), (first, second) in run_on_ranks(2, cases).items():
        run = Run(tmp_path / f"{recipe}-{fault}")
        assert first == second and ("No space left" if fault == "disk" else "finite") in first
        assert saved(run) == ["step-00000004"] and run.progress().state == "failed"
        assert all(tensor.isfinite().all() for tensor in tensors(run.folder).values())
        assert "NaN" not in run.metrics_file.read_text()


def test_large_tensors_are_cut_into_files_that_others_can_read(train, run, tmp_path, monkeypatch):
    train(name="whole")
    monkeypatch.setattr(checkpoints, "FILE_BYTES", 500)
    train(stop_at=5)
    train()
    files = list(run.checkpoint_folder(12).iterdir())
    assert len(files) > 8 and {path.stat().st_mode for path in files} == {run.config_file.stat().st_mode}
    assert_identical(run.folder, tmp_path / "whole")


def test_a_later_format_is_refused(train, run):
    train()
    state = run.folder / "run.json"
    state.write_text(json.dumps({**json.loads(state.read_text()), "format": 99}))
    assert "format 99" in train()


def test_a_profiler_trace_on_request(train, run):
    train("train.profile_step=3", "lm-demo")
    trace = json.loads((run.folder / "trace-step-3-rank-0.json").read_text())
    names = {event.get("name", "") for event in trace["traceEvents"]}
    if torch.cuda.is_available():
        assert any("attention" in name for name in names)
    else:
        assert {"_ShortAttention", "_ShortAttentionBackward"} <= names


@pytest.mark.parametrize(
    ("given", "setting"),
    [
        ({"zero_optimization": {"stage": 2}}, "parallel.zero_stage"),
        ({"zero_optimization": {"offload_optimizer": {"device": "cpu"}}}, "parallel.offload_optimizer"),
        ({"fp16": {"enabled": True}}, "train.precision"),
        ({"optimizer": {"type": "Adam"}}, "train.learning_rate"),
        ({"gradient_clipping": 2}, "train.clip"),
        ({"train_batch_size": 9}, "train.batch_size"),
    ],
)
def test_a_deepspeed_option_that_contradicts_the_config_is_refused(given, setting):
    needs = EngineNeeds(zero_stage=1, clip=1)
    with pytest.raises(UserError, match=setting):
        engine_options(needs, 8, False, given)
    agreeing = {"train_batch_size": 8, "gradient_clipping": 1, "zero_optimization": {"stage": 1, "overlap_comm": True}}
    assert engine_options(needs, 8, False, agreeing)["zero_optimization"]["overlap_comm"] is True


def test_an_option_that_deepspeed_lacks_is_refused(train):
    assert "no_such_option" in train("deepspeed.zero_optimization.no_such_option=1", "lm-demo")


@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("format-*/*/")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_stored_run_opens_and_resumes(world, tmp_path, stored):
    """These runs were stopped on two ranks by an earlier release. `expected.json` has how that release went on."""
    folder = shutil.copytree(stored, tmp_path / "moved")
    expected = json.loads((folder / "expected.json").read_text())
    assert load(folder, "last").evaluate("valid") == pytest.approx(expected["evaluation"], rel=1e-3)
    config = load_config(folder / "config.yaml")
    overrides = [f"run_dir={folder}", f"cache_dir={tmp_path}/cache", f"data.path={stored.parent / config.data.path}"]
    one_rank = ["parallel.model_parallel_size=1"] if config.task == "lm" else []
    assert train_recipe(world, folder / "config.yaml", [*overrides, *one_rank]) is True
    assert [line["loss"] for line in lines(folder)] == pytest.approx(expected["losses"], abs=1e-5)
