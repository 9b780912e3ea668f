"""Introspective against standard attention on tiny Shakespeare, at equal steps, parameters and time."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import torch

from benchmarks.tables import duration, show
from benchmarks.timing import metrics, training
from introfactor.config import LMConfig, load_config
from introfactor.tasks.lm.plan import parameters

SEEDS = (0, 1, 2)


def final_loss(settings: list[str]) -> tuple[float, float]:
    """The last validation loss, and the median seconds of a step, on one thread."""
    with training("shakespeare", [*settings, "launch.threads=1", "train.eval_every=100000"]) as (process, run):
        process.wait()
        *steps, validation = metrics(run)
    return validation["valid_loss"], statistics.median(line["seconds"] for line in steps) / steps[0]["step"]


def main(path: str) -> None:
    def variants(given: dict[str, list[str]]) -> list[float]:
        """Show each, and return their seconds a step."""
        runs = [[f"data.path={path}", *settings, f"seed={seed}"] for settings in given.values() for seed in SEEDS]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            results, step_times = pool.map(final_loss, runs), []
            for name, settings in given.items():
                config = load_config("shakespeare", settings)
                assert isinstance(config, LMConfig)
                losses, times = zip(*(next(results) for _ in SEEDS), strict=True)
                step_times.append(statistics.median(times))
                show(
                    f"{name}: {parameters(config.model, 65):,} parameters, {config.train.steps:,} steps",
                    f"loss **{statistics.mean(losses):.3f}** ({', '.join(f'{loss:.3f}' for loss in losses)})",
                    f"{duration(step_times[-1])} a step",
                )
        return step_times

    standard = "model.attention=standard"
    ours, theirs = variants({"introspective": [], "standard, equal steps": [standard]})
    variants(
        {
            # Two more paths are 6·d² weights a block, which 2·d more feed-forward channels make up.
            "standard, equal parameters": [standard, "model.ffn_dim=608"],
            "standard, equal time": [standard, f"train.steps={round(2000 * ours / theirs)}"],
        }
    )
