"""Introspective against standard attention on tiny Shakespeare, at equal steps, parameters and time."""

import statistics
from concurrent.futures import ThreadPoolExecutor

from benchmarks.timing import metrics, show, training
from introfactor.config import LMConfig, load_config
from introfactor.tasks.lm.plan import parameters

SEEDS = (0, 1, 2)


def final_loss(settings: list[str]) -> tuple[float, float]:
    """The last validation loss, and the median seconds of a step."""
    with training("shakespeare", [*settings, "launch.threads=1", "train.eval_every=100000"]) as (process, run):
        process.wait()
        *steps, validation = metrics(run)
    return validation["valid_loss"], statistics.median(line["seconds"] for line in steps) / steps[0]["step"]


def main(overrides: list[str], at_once: int) -> None:
    def variant(name: str, *settings: str) -> float:
        config = load_config("shakespeare", [*overrides, *settings])
        assert isinstance(config, LMConfig)
        with ThreadPoolExecutor(at_once) as pool:
            losses, times = zip(
                *pool.map(final_loss, ([*overrides, *settings, f"seed={seed}"] for seed in SEEDS)), strict=True
            )
        step = statistics.median(times)
        sizes = {"parameters": parameters(config.model, 65), "steps": config.train.steps, "ms_a_step": step * 1e3}
        show(name, **sizes, mean_loss=statistics.mean(losses), losses=[round(loss, 4) for loss in losses])
        return step

    introspective = variant("introspective")
    standard = variant("standard, equal steps", "model.attention=standard")
    # Two more paths are 6·d² weights a block, which 2·d more feed-forward channels make up.
    variant("standard, equal parameters", "model.attention=standard", "model.ffn_dim=608")
    variant("standard, equal time", "model.attention=standard", f"train.steps={round(2000 * introspective / standard)}")
