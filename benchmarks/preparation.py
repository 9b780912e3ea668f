"""Time and memory of preparing graphs and text, and the quality of partitions.

    python -m benchmarks.data_preparation text --megabytes 100 --megabytes 1000
    python -m benchmarks.data_preparation partition --entities 100000 --entities 1000000 --ranks 8 --ranks 32

Each prints a JSON line for each case. Every measurement has a fresh process, whose peak resident memory is reported.
"""

import json
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from introfactor.config.data import GraphData, TextData
from introfactor.data import Graph, pin_source, prepare_corpus, prepare_graph
from introfactor.graph_partition import measure, partition_graph
from introfactor.seeded import permute, stream

app = typer.Typer(help=__doc__, add_completion=False, rich_markup_mode=None)
Scratch = Annotated[Path | None, typer.Option(help="Where to put the temporary files.")]


def generate_triples(
    entities: int, triples: int, relations: int = 100, communities: int = 1, mixing: float = 0.05, seed: int = 0
) -> Iterator[np.ndarray]:
    """Batches of `[n, 3]` ids. Every entity is a head if there are enough triples, and tails follow a power law.

    All but `mixing` of the tails lie in the head's community. Ids say nothing about communities or degrees.
    """
    random, size = np.random.default_rng(seed), entities // communities
    for start in range(0, triples, 2**20):
        heads = permute(stream(seed, "heads"), np.arange(start, min(start + 2**20, triples)) % entities, entities)
        community = np.minimum(heads // size, communities - 1)
        community = np.where(random.random(len(heads)) < mixing, random.integers(0, communities, len(heads)), community)
        tails = community * size + (size * random.random(len(heads)) ** 3).astype(np.int64)
        heads, tails = (permute(stream(seed, "ids"), ids, entities) for ids in (heads, tails))
        yield np.stack([heads, random.integers(0, relations, len(heads)), tails], 1)


def write_graph(path: Path, entities: int, triples: int, **shape: Any) -> Path:
    """A TSV file of `generate_triples`, with labels such as Q42 and P7. A few triples may occur twice."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for batch in generate_triples(entities, triples, **shape):
            ids = (pa.array(column).cast(pa.string()) for column in batch.T)
            labels = [pc.binary_join_element_wise(*pair, "") for pair in zip("QPQ", ids, strict=True)]
            pyarrow.csv.write_csv(pa.table(labels, names=["head", "relation", "tail"]), file, options)
    return path


def write_documents(path: Path, megabytes: float, seed: int = 0) -> Path:
    """JSON Lines of English: documents of 1 to 40 paragraphs drawn from Python's documentation."""
    from pydoc_data.topics import topics

    paragraphs = [part for name in sorted(topics) for part in topics[name].split("\n\n")]
    random, written = np.random.default_rng(seed), 0
    with path.open("w", encoding="utf-8") as file:
        while written < megabytes * 1e6:
            chosen = random.integers(0, len(paragraphs), random.integers(1, 41))
            written += file.write(json.dumps({"text": "\n\n".join(paragraphs[index] for index in chosen)}) + "\n")
    return path


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, dict[str, float]]:
    start, cpu_start = time.perf_counter(), time.process_time()
    result = work(*arguments)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    # getrusage would also count the process that this one was started from.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    return result, {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_gb": peak / 1e9}


def _alone(work: Callable[..., Any], *arguments: Any) -> tuple[Any, dict[str, float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, work, *arguments).result()


def _show(**figures: Any) -> None:
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps(rounded), flush=True)


def _look_up(folder: Path) -> None:
    prepared = Graph(folder)
    ids = prepared.entity_ids(["Q42"])
    prepared.entity_labels(prepared.known(ids, np.zeros(1))[1])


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


def time_preparing(path: Path, triples: int, cache_dir: Path) -> None:
    """Prepare one TSV file, split included; then open it, look an entity up, and partition it for 2 ranks."""
    prepared, cost = _alone(prepare_graph, GraphData(path=str(path)), cache_dir)
    count = prepared.num_entities
    _show(work="prepare", entities=count, triples=triples, per_second=int(triples / cost["seconds"]), **cost)
    _show(work="open and look up", entities=count, **_alone(_look_up, prepared.folder)[1])
    _show(work="balanced", entities=count, **_alone(partition_graph, prepared, 2, "balanced", cache_dir)[1])


@app.command()
def text(
    megabytes: Annotated[list[int], typer.Option()], tokenizer: str = "openai-community/gpt2", scratch: Scratch = None
) -> None:
    """Tokenise JSON Lines, beside the tokenizer's own batch rate."""
    for size in megabytes:
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            folder = Path(name)
            path = write_documents(folder / "text.jsonl", size)
            corpus, cost = _alone(
                prepare_corpus, pin_source(TextData(path=str(path), tokenizer=tokenizer), folder), folder
            )
            rate = (corpus.num_tokens("train") + corpus.num_tokens("valid")) / cost["seconds"]
            own_rate, _ = _alone(_own_rate, str(corpus.tokenizer_file), path)
            _show(work="tokenise", megabytes=size, per_second=int(rate), of_own_rate=rate / own_rate, **cost)


@app.command()
def partition(
    entities: Annotated[list[int], typer.Option()],
    ranks: Annotated[list[int], typer.Option()],
    triples_each: int = 10,
    communities: int = 64,
    scratch: Scratch = None,
) -> None:
    """Both methods on a graph with hubs and communities."""
    for count in entities:
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            folder = Path(name)
            path = write_graph(folder / "graph.tsv", count, count * triples_each, communities=communities)
            prepared = prepare_graph(GraphData(path=str(path)), folder)
            for parts in ranks:
                for method in ("balanced", "metis"):
                    result, cost = _alone(partition_graph, prepared, parts, method, folder)
                    quality = vars(measure(prepared, result))
                    figures = {key: quality[key] for key in ("entity_balance", "edge_balance", "cut_fraction")}
                    _show(work=method, entities=count, ranks=parts, **figures, **cost)


if __name__ == "__main__":
    app()
