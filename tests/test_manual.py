"""The manual's commands and Python run as they stand, page by page, on the files that they name.

Only the models are made smaller. tests/launcher runs what docs/clusters.md shows.
"""

import json
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from introfactor.config.kg_inference import FeatureSettings
from introfactor.errors import UserError
from introfactor.tasks.kg.features import download_encoder
from tests.tasks.kg.made_runs import command

ROOT = Path(__file__).parents[1]
SMALL = ["train.steps=2", "train.batch_size=4", "model.dim=16"]
# Each page, and a file that its last command leaves.
PAGES = {
    "README.md": "runs/text/checkpoints/step-00000002",
    "docs/link-prediction.md": "vectors/entities.parquet",
    "docs/language-model.md": "runs/letters/checkpoints/step-00000002",
    "docs/configuration.md": "runs/my/checkpoints/step-00000002",
    "docs/partitioning.md": ".",
}


def write_graph(path, labels, count):
    draw = random.Random(count)
    rows = {(labels[i % len(labels)], draw.choice(["treats", "works_for"]), draw.choice(labels)) for i in range(count)}
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join("\t".join(row) + "\n" for row in sorted(rows)))


@pytest.fixture
def user_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = ["drug::aspirin", "drug::ibuprofen", "disease::migraine", *(f"drug::{i}" for i in range(40))]
    new = ["Ada", *(f"person {i}" for i in range(30))]
    for name, labels, count in (("triples", old, 300), ("old/all", old, 300), ("new/train", new, 90)):
        write_graph(Path(f"{name}.tsv"), labels, count)
    write_graph(Path("new/test.tsv"), new, 7)
    for name, labels in (("descriptions", old), ("new-descriptions", new)):
        Path(f"{name}.tsv").write_text("".join(f"{label}\tA note on {label}.\n" for label in labels))
    lines = [f"Once upon a time there were {count} letters." for count in range(2000)]
    Path("corpus").mkdir()
    for name in ("corpus.txt", "corpus/part.txt"):
        Path(name).write_text("\n".join(lines))
    for name, part in (("letters.jsonl", lines), ("other.jsonl", lines[:20])):
        Path(name).write_text("".join(json.dumps({"text": line}) + "\n" for line in part))
    Path("my.yaml").write_text("task: kg\ndata: {path: triples.tsv}\ntrain: {epochs: 1}\n")


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_shows_runs(page, user_files, capsys):
    count = 0
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            subprocess.run([sys.executable, "-c", block], check=True)
        for line in re.findall(r"^(?:\$ )?introfactor (.*)", block, re.MULTILINE):
            name, *arguments = shlex.split(line)
            if "features.text" in line and not has_encoder():
                break
            if name == "train":
                subprocess.run([sys.executable, "-m", "introfactor", name, *arguments, *SMALL], check=True)
            else:
                offline = {
                    "submit": ["data.tokenizer=bytes", "--dry-run"],
                    "plan": ["data.tokenizer=bytes"] * ("lm-" in line),
                }
                assert not command(capsys, name, *arguments, *offline.get(name, [])).startswith("error"), line
            count += 1
    assert count and Path(PAGES[page]).exists()


def has_encoder():
    try:
        download_encoder(FeatureSettings(text="descriptions.tsv"), Path("cache").absolute())
    except UserError:
        return False
    return True
