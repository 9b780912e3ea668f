"""Time and memory of preparing graphs and text. Each measurement has a fresh process."""

import json
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.generated import write_documents
from introfactor.config.common import default_cache_dir
from introfactor.config.data import GraphData, TextData
from introfactor.data import pin_source, prepare_corpus, prepare_graph


def _measured(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    start = time.perf_counter()
    result = work(*arguments)
    seconds = time.perf_counter() - start
    # getrusage would also count the process that this one was started from.
    return result, seconds, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def _alone(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """The result, the seconds, and the peak resident gigabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, *arguments).result()


def _own_rate(tokenizer_file: str, path: Path) -> float:
    """Tokens a second of the tokenizer's quickest batch call, on documents that are in memory already."""
    from tokenizers import Tokenizer

    tokenizer, tokens, seconds = Tokenizer.from_file(tokenizer_file), 0, 0.0
    with path.open(encoding="utf-8") as file:
        lines = islice(file, 30_000)
        while texts := [json.loads(line)["text"] for line in islice(lines, 1000)]:
            start = time.perf_counter()
            tokens += sum(map(len, tokenizer.encode_batch_fast(texts, add_special_tokens=False)))
            seconds += time.perf_counter() - start
    return tokens / seconds


def triples(path: Path, count: int) -> list[str]:
    """The rate and memory of preparing a TSV file, its split included."""
    _, seconds, peak = _alone(prepare_graph, GraphData(path=str(path)), default_cache_dir())
    return [f"{count / seconds:,.0f} triples a second (goal 700,000)", f"peak {peak:.2f} GB (goal 4)"]


def text(folder: Path, megabytes: int) -> list[str]:
    """The rate and memory of tokenising JSON Lines, beside the tokenizer's own batch rate."""
    path = write_documents(folder / f"text-{megabytes}.jsonl", megabytes)
    data = pin_source(TextData(path=str(path), tokenizer="openai-community/gpt2"), default_cache_dir())
    corpus, seconds, peak = _alone(prepare_corpus, data, default_cache_dir())
    rate = (corpus.num_tokens("train") + corpus.num_tokens("valid")) / seconds
    share = rate / _alone(_own_rate, str(corpus.tokenizer_file), path)[0]
    return [f"{rate:,.0f} tokens a second", f"{share:.0%} of the tokenizer's rate (goal 80%)", f"peak {peak:.2f} GB"]
