"""Stores a stopped run of each task for a new format number: python -m tests.stored_runs.store

Both read the demo genealogy, the language model as text, because Python's documentation changes between releases.
"""

import json
import shutil
import tempfile
from pathlib import Path

from introfactor import load
from introfactor.config import load_config
from introfactor.runs import Run
from introfactor.runs.folder import FORMAT
from introfactor.tasks.preparation import prepare
from tests.comparing import lines
from tests.ranks import run_on_ranks, train_recipe

COMMON = "train.steps=12 train.log_every=1 train.eval_every=3 train.keep_last=1 train.precision=fp32"
SETTINGS = {
    "kg": "model.dim=8 model.negatives=16 train.batch_size=64",
    "lm": "model.dim=8 model.heads=2 model.layers=1 model.context=8 train.batch_size=4 train.warmup_steps=2 "
    "data.tokenizer=characters parallel.model_parallel_size=2",
}


def main(scratch):
    target = Path(__file__).parent / f"format-{FORMAT}"
    target.mkdir()
    graph = prepare(load_config("kg-demo", ["data.path=demo:genealogy:40"]))
    names = graph.entity_labels(range(graph.num_entities))
    facts = [
        (names[head], graph.relation_labels[relation], names[tail]) for head, relation, tail in graph.triples("train")
    ]
    (target / "genealogy.txt").write_text("".join("\t".join(fact) + "\n" for fact in facts))

    def train_both(stop_at):
        given = {
            task: [*f"{COMMON} {own}".split(), f"data.path={target}/genealogy.txt"] for task, own in SETTINGS.items()
        }
        run_on_ranks(
            2,
            {
                task: (train_recipe, f"{task}-demo", [*given[task], f"run_dir={scratch / task}"], stop_at)
                for task in given
            },
        )

    train_both(stop_at=6)
    for task in SETTINGS:
        shutil.copytree(scratch / task, target / task, ignore=shutil.ignore_patterns("tensorboard", "run.lock"))
    train_both(stop_at=None)
    for task in SETTINGS:
        run = Run(target / task)
        expected = {
            "evaluation": load(run.folder, "last").evaluate("valid"),
            "losses": [line["loss"] for line in lines(scratch / task)],
        }
        (run.folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        # Paths of this machine do not belong in the repository.
        config = run.config()
        data = config.data.model_copy(update={"path": "genealogy.txt"})
        run.write_config(config.model_copy(update={"run_dir": Path(task), "cache_dir": Path("cache"), "data": data}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
