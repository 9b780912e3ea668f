import subprocess
import sys

import pytest

from introfactor.config import dump_config, load_config
from introfactor.config.loading import MAX_CONFIG_BYTES, RECIPES
from introfactor.errors import UserError

CLEAN = "task: kg\ndata:\n  path: São Paulo.tsv\ntrain:\n  steps: 10\n  learning_rate: 1e-3\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "mine.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "mine.yaml"

    return save


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.yaml")))
def test_a_recipe_loads_and_reads_back_the_same(recipe, saved):
    config = load_config(recipe, ["data.path=null.tsv"])
    assert config.run_dir.parts[-2:] == ("runs", recipe)
    assert load_config(saved(dump_config(config))) == config


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}model:\n# nothing here\n",
        CLEAN.replace("10", '"10"').replace("1e-3", "0.001  # low"),
        CLEAN.replace("10", "010"),
    ],
)
def test_a_file_as_people_save_it_is_the_clean_one(content, saved):
    expected = load_config(saved(CLEAN))
    assert (expected.data.path, expected.train.steps, expected.train.learning_rate) == ("São Paulo.tsv", 10, 0.001)
    assert load_config(saved(content)) == expected


@pytest.mark.parametrize("text", ["007", "1e3", "no", "2027-01-02", "[a] b", "{x}", "a: b", "$(id) #1", "x=y"])
def test_text_stays_text(text, saved):
    config = load_config("kg-demo", [f"data.path={text}", f"run_dir={text}"])
    assert config.data.path == config.run_dir.name == text
    assert load_config(saved(dump_config(config))) == config


def test_overrides_take_their_settings_types():
    overrides = "train.keep_steps=[5,10] model.layers=null train.compile=false train.steps=1_000 deepspeed.a.b=5e8"
    config = load_config("kg-demo", overrides.split())
    assert (config.train.keep_steps, config.model.layers, config.train.compile) == ((5, 10), None, False)
    assert (config.train.steps, config.deepspeed) == (1000, {"a": {"b": 5e8}})


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("kg-demo", "train.stpes=3", "train.stpes is not a setting. Did you mean train.steps"),
        ("kg-demo", "steps=3", "Did you mean train.steps"),
        ("kg-demo", "train.steps=0", "train.steps is '0', but should be greater than 0"),
        ("kg-demo", "train.learning_rate=nan", "finite"),
        ("kg-demo", "model.negatives=some", "'all' or be a valid integer"),
        ("kg-demo", "model.dim=7", "even dim: try 6 or 8"),
        ("kg-demo", "train.epochs=null", "no length"),
        ("kg-demo", "train.steps", "Write key=value"),
        ("kg-demo", "task=vision", "kg or lm"),
        ("kg", "seed=1", "data.path is required"),
        ("kg-dmeo", "seed=1", "Did you mean kg-demo"),
        ("lm-demo", "parallel.model_parallel_size=3", r"these would: \[1, 2, 4\]"),
        ("lm-demo", "model.heads=5", r"these would: \[1, 2, 3, 4, 6"),
        ("lm-demo", "parallel.zero_stage=0", "needs train.precision=fp32"),
    ],
)
def test_a_mistake_is_named_with_its_mend(recipe, override, message):
    with pytest.raises(UserError, match=message):
        load_config(recipe, [override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "train:\n  steps: 5\n", "train is set twice.*line 7"),
        (CLEAN.replace("  steps", "\tsteps"), "line 5"),
        (CLEAN.encode("latin-1"), "UTF-8"),
        (CLEAN + "model.dim: 8\n", "indented under its section"),
        ("", "key: value"),
        pytest.param("#" * (MAX_CONFIG_BYTES + 1), "limit", id="too large"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(content, message, saved):
    with pytest.raises(UserError, match=f"mine.yaml.*{message}"):
        load_config(saved(content))


def test_ranks_that_do_not_fit_are_refused_before_torch_is_imported(tmp_path):
    arguments = ["train", "lm-demo", "parallel.model_parallel_size=2", f"run_dir={tmp_path}/run", "--ranks", "3"]
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "introfactor", *arguments], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "does not divide 3 rank(s)" in result.stderr and "Traceback" not in result.stderr
    assert " torch\n" not in result.stderr and not (tmp_path / "run").exists()
