import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from introfactor.cli import app
from introfactor.config import load_config
from introfactor.config.loading import RECIPES
from introfactor.errors import UserError
from introfactor.tasks import plan as planning
from introfactor.tasks.preparation import prepare

GPT2 = "--vocab-size 50257"
LARGE_GRAPH = "--entities 200000000 --relations 800 --triples 1000000000"
SIZED_RECIPES = [path for path in sorted(RECIPES.glob("lm-*.yaml")) if path.stem != "lm-demo"]


def printed(arguments):
    return CliRunner().invoke(app, ["plan", *arguments.split()], catch_exceptions=False).stdout


def plan(arguments):
    return json.loads(printed(f"{arguments} --json"))


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("abcde" * 2000)
    return tmp_path / "text.txt"


@pytest.mark.parametrize("recipe", SIZED_RECIPES, ids=lambda path: path.stem)
def test_each_recipe_has_its_size_and_fits_the_gpus_that_its_header_names(recipe):
    header = " ".join(line for line in recipe.read_text().splitlines() if line.startswith("#"))
    ranks = re.search(r"(\d+) GPU", header)[1]
    result = plan(f"{recipe.stem} --ranks {ranks} --gpu-memory 80 {GPT2}")
    assert result["fits"]
    named = float(recipe.stem[3:-1]) * {"m": 1e6, "b": 1e9}[recipe.stem[-1]]
    assert result["parameters"] == pytest.approx(named, rel=0.3)


@pytest.mark.parametrize(
    ("arguments", "ranks", "frugal"),
    [
        (f"lm-125m --gpu-memory 12 {GPT2}", 1, set()),
        (f"lm-7b --gpu A100-40GB {GPT2}", 16, set()),
        (f"lm-7b parallel.model_parallel_size=1 --gpu H100 {GPT2}", 1, {"parallel.offload_optimizer=true"}),
        (f"kg-demo --gpu H100 {LARGE_GRAPH}", 2, {"cache.device=cpu"}),
    ],
)
def test_the_suggested_overrides_fit_when_pasted(arguments, ranks, frugal):
    result = plan(f"{arguments} --ranks {ranks}")
    overrides = result["layout"]["overrides"]
    assert (result["fits"], result["layout"]["ranks"]) == (False, ranks)
    assert {each for each in overrides if re.search("offload|checkpointing|cache", each)} >= frugal
    assert frugal or not re.search("offload|checkpointing", " ".join(overrides))
    assert " ".join(overrides) in printed(f"{arguments} --ranks {ranks}")
    pasted = plan(f"{arguments} {' '.join(overrides)} --ranks {ranks}")
    assert pasted["fits"]
    assert pasted["memory"] == result["layout"]["memory"]
    assert pasted["flops"] == result["flops"]


def test_more_ranks_are_suggested_where_no_layout_fits():
    assert plan(f"lm-7b --ranks 2 --gpu-memory 16 {GPT2}")["layout"]["ranks"] > 2
    assert "on any layout" in printed(f"kg-demo --gpu-memory 0.001 {LARGE_GRAPH}")


def test_small_data_is_counted(text):
    result = plan(f"lm data.path={text} data.tokenizer=characters train.steps=null train.epochs=32")
    assert (result["vocab_size"], result["tokens"], result["steps"]) == (5, 9000, 9000 // 256 - 1)
    assert plan(f"lm data.path={text} --tokens 77")["tokens"] == 77
    graph, result = prepare(load_config("kg-demo")), plan("kg-demo --ranks 2 --relations 99")
    assert (result["entities"], result["relations"]) == (graph.num_entities, 99)
    assert result["triples"] == len(graph.triples("train"))


def test_large_data_is_counted_only_once_it_is_prepared(text, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "SMALL_DATA_BYTES", 1000)
    settings = [f"data.path={text}", f"cache_dir={tmp_path / 'cache'}"]
    result = plan(f"lm {' '.join(settings)}")
    assert (result["vocab_size"], result["tokens"]) == (257, 5000 * 32 * 256)
    assert not (tmp_path / "cache").exists()
    prepare(load_config("lm", settings))
    assert plan(f"lm {' '.join(settings)}")["tokens"] == 9000


def test_a_tokenizer_s_file_gives_the_vocabulary(text):
    file = prepare(load_config("lm", [f"data.path={text}", "data.tokenizer=characters"])).tokenizer_file
    assert plan(f"lm data.path=/absent/text.txt data.tokenizer={file}")["vocab_size"] == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kg-demo data.path=/absent/graph.tsv --entities 5", "does not exist.*--entities, --relations and --triples"),
        ("lm train.steps=null train.epochs=1", "--tokens"),
        ("lm data.tokenizer=characters", "--vocab-size"),
        ("lm --entities 5", "trains on text"),
        ("kg-demo --tokens 5", "trains on a graph"),
        ("lm --gpu h1000", "Did you mean H100"),
        ("lm --gpu-memory 0", "gigabytes"),
        ("lm model.dimm=3", "Did you mean model.dim"),
        ("lm-7b --ranks 3", "does not divide 3"),
    ],
)
def test_what_cannot_be_planned_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        plan(arguments)


@pytest.mark.parametrize(
    ("device", "flops"),
    [("NVIDIA H100 80GB HBM3", 989e12), ("NVIDIA H100 PCIe", 756e12), ("NVIDIA A100-SXM4-40GB", 312e12), ("T4", None)],
)
def test_the_peak_rate_is_found_by_cuda_s_name(device, flops):
    assert planning.peak_flops(device) == flops


@pytest.mark.parametrize("recipe", ["lm-demo", "kg-demo"])
def test_it_needs_no_torch(recipe):
    script = "import sys; sys.modules['torch'] = None; from introfactor.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "plan", recipe, "--ranks", "2"], capture_output=True, text=True
    )
    assert done.stdout.startswith(f"{recipe} on 2 CPU ranks"), done.stderr
    assert all(f"\n  {row} " in done.stdout for row in ("parameters", "FLOPs", "memory", "disk", "traffic"))
