"""The package as a whole: the direction of its imports, and its wheel."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each part may import those after it.
ORDER = [
    *("__main__", "cli", "__init__", "launcher", "training", "layers", "tasks", "runs", "graph_partition", "data"),
    *("parallel", "models", "config", "seeded", "console", "errors"),
]
ONLY_IN = {"deepspeed": {"training", "launcher"}, "megatron": {"parallel"}, "torch_geometric": {"layers"}}


def imports():
    """(part, file, imported module) for every absolute import."""
    for path in sorted((ROOT / "introfactor").rglob("*.py")):
        part = Path(path.relative_to(ROOT / "introfactor").parts[0]).stem
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((part, path.name, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_run_downwards():
    upwards = []
    for part, file, module in imports():
        package, _, rest = module.partition(".")
        target = rest.split(".")[0] if rest.split(".")[0] in ORDER else "__init__"
        if package == "introfactor" and ORDER.index(target) < ORDER.index(part):
            upwards.append((part, file, module))
    assert upwards == []


@pytest.mark.parametrize("library", ONLY_IN)
def test_a_library_is_imported_in_its_own_part_only(library):
    parts = {part for part, _, module in imports() if module.split(".")[0] == library}
    assert parts and parts <= ONLY_IN[library]


def test_the_wheel_trains_both_tasks_from_a_recipes_name(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("introfactor", "configs"):
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert run("-c", "import introfactor; print(introfactor.__file__)").startswith(str(site))
    for recipe in ("kg-demo", "lm-demo"):
        run(site / "bin" / "introfactor", "train", recipe, "train.steps=2", "model.dim=16")
        assert (tmp_path / "runs" / recipe / "checkpoints" / "step-00000002").is_dir()
