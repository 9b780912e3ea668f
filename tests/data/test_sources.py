"""Downloads, demos and the cache."""

import errno
import functools
import hashlib
import http.server
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from introfactor.config.data import GraphData, TextData
from introfactor.data import Graph, datasets, graph_builder, pin_source
from introfactor.graph_partition import partition_graph
from tests.data.triples import labelled
from tests.shared_data import shared_data


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder behind a server on loopback, which stands in for the data sets' host in every test here."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(datasets, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "served"
        server.shutdown()


def test_an_archive_is_downloaded_once(served, write, graph_of):
    [address] = datasets.DATASETS["umls"]
    write(f"served/{address}", shared_data("archives/umls.tar.gz").read_bytes())
    assert graph_of("umls").fingerprint == graph_of(shared_data("umls")).fingerprint
    shutil.rmtree(served)
    assert graph_of("UMLS").num_entities == 135


@pytest.mark.parametrize("name", [name for name in datasets.DATASETS if name not in ("umls", "fb15k-237", "wn18rr")])
def test_checksums_are_those_of_the_published_files(name):
    folder = shared_data("tinyshakespeare" if name == "shakespeare" else name)
    for address, checksum in datasets.DATASETS[name].items():
        assert hashlib.sha256((folder / address.rpartition("/")[2]).read_bytes()).hexdigest() == checksum


def test_a_missing_or_changed_download_is_refused(write, corpus_of, refusal):
    assert "404" in refusal(corpus_of, "shakespeare")
    write(f"served/{next(iter(datasets.DATASETS['shakespeare']))}", "Not the plays.")
    assert "published checksum" in refusal(corpus_of, "shakespeare")


def test_a_pinned_source_needs_no_server_and_no_working_directory(served, write, cache, corpus_of, monkeypatch):
    content = "To be, or not to be.\n" * 9
    monkeypatch.setitem(datasets.DATASETS, "hamlet", {"a/input.txt": hashlib.sha256(content.encode()).hexdigest()})
    monkeypatch.chdir(write("served/a/input.txt", content).parent)
    pinned = [pin_source(TextData(path=path), cache) for path in ("hamlet", "input.txt")]
    monkeypatch.chdir("/")
    assert pinned[1].path == str(served / "a" / "input.txt")
    shutil.rmtree(served)
    assert corpus_of(pinned[0].path).num_tokens("train") == int(0.9 * len(content))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("fb15k237", "Did you mean fb15k-237"),
        ("nowhere/graph.tsv", "nowhere/graph.tsv does not exist"),
        ("demo:genealogy:5", "at least 32"),
        ("demo:other", "is not a demo"),
    ],
)
def test_an_unknown_source_is_refused(path, message, cache, refusal):
    assert message in refusal(pin_source, GraphData(path=path), cache)


@pytest.mark.parametrize("people", [32, 45, 1000])
def test_the_genealogy_is_consistent_at_any_size(people, graph_of):
    graph = graph_of(f"demo:genealogy:{people}")
    assert (graph.num_entities, graph.num_relations) == (people, 12)
    triples = set(labelled(graph))
    father, mother = ({h: t for h, r, t in triples if r == name} for name in ("has_father", "has_mother"))
    for head, relation, tail in triples:
        assert head != tail
        if relation == "has_father":
            assert head.split()[1] == tail.split()[1] and (tail, "has_wife", mother[head]) in triples
        elif relation in ("has_brother", "has_sister"):
            assert father[head] == father[tail]
        elif relation == "has_wife":
            assert father.get(head, head) != father.get(tail)
        elif relation == "has_grandmother":
            assert tail in (mother.get(father[head]), mother.get(mother[head]))


def test_the_cache_is_used_until_the_file_changes(write, graph_of, capsys):
    path = write("g.tsv", "a\tr\tb\na\tr\tb\n")
    folder = graph_of(path).folder
    capsys.readouterr()
    assert graph_of(path).folder == folder
    report = capsys.readouterr().err
    assert "Preparing" not in report and "counted once: 1" in report
    assert labelled(graph_of(write("g.tsv", "a\tr\tc\n"))) == [("a", "r", "c")]


def test_concurrent_callers_share_one_build(graph_of, monkeypatch):
    builds, build = [], graph_builder.build_graph
    monkeypatch.setattr(graph_builder, "build_graph", lambda *arguments: builds.append(build(*arguments)))
    with ThreadPoolExecutor(3) as pool:
        graphs = list(pool.map(graph_of, ["demo:genealogy"] * 3))
    assert len(builds) == 1 and {graph.num_entities for graph in graphs} == {1000}


def test_a_full_disk_or_a_kill_leaves_nothing_that_is_used(write, graph_of, refusal, cache, monkeypatch):
    def fill_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write("g.tsv", "a\tr\tb\n")
    with monkeypatch.context() as patch:
        patch.setattr(graph_builder, "hold_out", fill_disk)
        assert "No space left on device" in refusal(graph_of, path)
    [lock] = (cache / "graphs").iterdir()
    abandoned = lock.with_suffix(".0123.partial")
    abandoned.mkdir()
    assert labelled(graph_of(path)) == [("a", "r", "b")] and not abandoned.exists()


def test_a_copied_cache_is_used_with_numpy_alone(graph_of, corpus_of, cache, tmp_path):
    partition_graph(graph_of("demo:genealogy"), 2, "metis", cache)
    corpus_of("demo:python-docs")
    script = """
import sys
from pathlib import Path
sys.modules.update(dict.fromkeys("duckdb pyarrow pyoxigraph pooch pymetis tokenizers torch filelock".split()))
from introfactor.config.data import GraphData, TextData
from introfactor.data import prepare_corpus, prepare_graph
from introfactor.graph_partition import partition_graph
cache = Path(sys.argv[1])
print(partition_graph(prepare_graph(GraphData(path="demo:genealogy"), cache), 2, "metis", cache).parts)
print(prepare_corpus(TextData(path="demo:python-docs"), cache).sequences([0], 8, 0).shape)
"""
    copy = shutil.copytree(cache, tmp_path / "elsewhere")
    assert subprocess.check_output([sys.executable, "-c", script, copy], text=True) == "2\n(1, 9)\n"


def test_the_prepare_command_prints_the_folder_or_one_message(write, cache):
    config = write("run.yaml", f"task: kg\ncache_dir: {cache}\ntrain: {{steps: 1}}\n")
    command = [sys.executable, "-m", "introfactor", "prepare", config]
    good, bad = (
        subprocess.run([*command, f"data.path={write('g.tsv', text)}"], capture_output=True, text=True)
        for text in ("a\tr\tb\n", "a\tr\tb\nc\tr\n")
    )
    assert Graph(cache / good.stdout.strip()).num_entities == 2 and "2 entities" in good.stderr
    assert (bad.returncode, bad.stdout) == (1, "") and "line 2" in bad.stderr and "Traceback" not in bad.stderr


def test_a_folder_is_read_through_links_and_names_what_it_leaves_out(write, corpus_of, tmp_path, capsys):
    write("text/a.txt", "aaa")
    write("text/b.jsonl.zst", "x")
    (tmp_path / "text/more").symlink_to(write("far/c.txt", "cc").parent)
    (tmp_path / "far/back").symlink_to(tmp_path / "text")
    assert corpus_of(tmp_path / "text", valid_fraction=0).tokens("train", 0, 99).tolist() == [*b"aaa", 256, *b"cc", 256]
    assert ".idx: b.jsonl.zst\n" in capsys.readouterr().err


def test_a_link_within_a_folder_does_not_take_its_target_from_a_split(write, corpus_of, tmp_path):
    write("text/train/a.txt", "aaa")
    (tmp_path / "text/latest").symlink_to(write("text/valid/b.txt", "bb").parent)
    assert corpus_of(tmp_path / "text").tokens("valid", 0, 9).tolist() == [*b"bb"]


def test_runs_and_exports_among_the_data_are_not_read(write, corpus_of):
    folder = write("text/a.txt", "some text").parent
    before = corpus_of(folder)
    for name in ("runs/a/run.json", "runs/a/config.yaml", "runs/a/data/x.json", "out/config.json"):
        write(f"text/{name}", "{}")
    write("text/out/modeling_introfactor.py", "")
    before.copy_to(folder / "prepared")
    assert corpus_of(folder).folder == before.folder


def test_a_users_file_may_have_the_name_of_a_manifest(write, graph_of, corpus_of):
    write("g/graph.json", "{}")
    assert labelled(graph_of(write("g/train.tsv", "a\tr\tb\n").parent)) == [("a", "r", "b")]
    corpus = corpus_of(write("text/corpus.json", '{"text": "ab"}\n').parent, valid_fraction=0)
    assert corpus.tokens("train", 0, 9).tolist() == [97, 98, 256]


def test_a_table_read_as_plain_text_is_pointed_out(write, corpus_of):
    [note] = corpus_of(write("a.csv", "id,text\n1,hello\n")).notes
    assert note.startswith("Tables read whole as plain text")
