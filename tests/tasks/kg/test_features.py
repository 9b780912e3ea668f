"""Node features: their files, their encoder, and the states that they start."""

import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from introfactor import load
from introfactor.config import load_config
from introfactor.config.data import GraphData
from introfactor.data import prepare_graph
from introfactor.errors import UserError
from introfactor.parallel.world import World
from introfactor.tasks.kg import feature_files
from introfactor.tasks.kg.features import download_encoder, prepare_features
from introfactor.tasks.kg.task import KGTask
from tests.tasks.kg.made_runs import DIM, LABELS, NEW_LABELS, make_run, noise, write_graph

GIVEN = ["stranger", *reversed(LABELS[1:]), *NEW_LABELS]
VECTORS = np.random.default_rng(0).normal(size=(len(GIVEN), DIM)).astype(np.float32)


def write(path, **columns):
    if path.suffix == ".npz":
        np.savez_compressed(path, **columns)
    else:
        pq.write_table(pa.table(columns), path)
    return path


def prepared(model, tmp_path, *settings):
    return prepare_features(load_config("kg-demo", [f"cache_dir={tmp_path / 'cache'}", *settings]), model.graph)


def in_order(labels):
    return np.stack([VECTORS[GIVEN.index(label)] if label in GIVEN else np.zeros(DIM) for label in sorted(labels)])


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("plain.npz", {"labels": GIVEN, "features": VECTORS}),
        ("fortran.npz", {"labels": GIVEN, "features": np.asfortranarray(VECTORS, np.float64)}),
        ("lists.parquet", {"vector": VECTORS.tolist(), "name": GIVEN[::-1], "label": GIVEN}),
        ("wide.parquet", {"gene": GIVEN, **{f"x{i}": each for i, each in enumerate(VECTORS.T)}}),
    ],
)
def test_vectors_are_matched_by_label(made_model, tmp_path, monkeypatch, capsys, name, columns):
    monkeypatch.setattr(feature_files, "_ROWS_AT_ONCE", 7)
    features = prepared(made_model, tmp_path, f"features.path={write(tmp_path / name, **columns)}")
    assert np.array_equal(features.vectors, in_order(LABELS))
    assert "start from noise: 1, such as [red]" in capsys.readouterr().err


def test_the_labels_are_the_column_that_holds_most_entities(tmp_path):
    labels = [str(number) for number in range(20)]
    graph = prepare_graph(GraphData(path=str(write_graph(tmp_path / "graph", labels))), tmp_path / "cache")
    names, vectors = ["7", *(f"name {label}" for label in labels[1:])], VECTORS[:20]
    file = write(tmp_path / "a.parquet", label=[0, 1] * 10, name=names, id=range(20), vector=vectors.tolist())
    features = prepared(SimpleNamespace(graph=graph), tmp_path, f"features.path={file}")
    assert np.array_equal(features.vectors[graph.entity_ids(labels)], vectors)


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("a.npz", {"labels": ["7", "NA", "7"], "features": VECTORS[:3]}, "2 rows for 7"),
        ("a.npz", {"labels": ["x"], "features": VECTORS[:1]}, "no row for any entity, such as 007"),
        ("a.npz", {"labels": ["7", "NA"], "features": [[1], [np.nan]]}, "vector of NA has a missing"),
        ("a.npz", {"labels": ["7"], "features": [[0]]}, "are zero"),
        ("a.npz", {"labels": ["7"], "features": VECTORS}, "Give n labels"),
        ("a.npz", {"labels": np.array(["7"], object), "features": [[1]]}, "numpy.savez"),
        ("a.npz", {"x": VECTORS}, "numpy.savez"),
        ("a.parquet", {"label": ["7", "NA"], "vector": [[1.0], [1.0, 2.0]]}, "vectors of 1 and of 2"),
        ("a.parquet", {"label": ["7", "NA"], "x": [1.0, None]}, "vector of NA has a missing"),
        ("a.parquet", {"label": ["7"], "vector": pa.array([None], pa.list_(pa.float32()))}, "are zero"),
        ("a.parquet", {"label": ["7"], "text": ["seven"]}, "has the columns label, text"),
        ("a.csv", {"label": ["7"]}, "set features.text"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_no_cache(made_model, tmp_path, name, columns, message):
    with pytest.raises(UserError, match=message):
        prepared(made_model, tmp_path, f"features.path={write(tmp_path / name, **columns)}")
    assert not any(path.is_dir() for path in (tmp_path / "cache" / "features").iterdir())


def test_the_caches_reset_to_the_features_which_the_fingerprint_covers(tmp_path):
    file = write(tmp_path / "a.npz", labels=GIVEN, features=VECTORS)
    config = load(make_run(tmp_path, f"features.path={file}", "features.scale=0.2", "features.noise=0.01")).config
    task = KGTask(config, World())
    task.before_step(1)
    rms = np.sqrt(np.mean(VECTORS[1 : len(LABELS)] ** 2))
    expected = 0.2 * in_order(LABELS) / rms + 0.01 * noise(task.graph, "states", 0).numpy()
    assert np.allclose(task.caches.states.shard, expected, atol=1e-6)
    write(file, labels=GIVEN, features=-VECTORS)
    assert KGTask(config, World()).fingerprint != task.fingerprint


def test_a_new_graph_takes_the_runs_file_or_its_own(tmp_path):
    file = write(tmp_path / "a.npz", labels=GIVEN, features=VECTORS[:, :5])
    model = load(make_run(tmp_path, f"features.path={file}", "model.layers=2", "inference.restarts=1"))

    def states(scale):
        own = write(tmp_path / "b.npz", labels=NEW_LABELS, features=scale * VECTORS[-len(NEW_LABELS) :, :5])
        return model.on_graph(tmp_path / "new", own).embed(NEW_LABELS)

    expected = model.on_graph(tmp_path / "new").embed(NEW_LABELS)
    assert torch.allclose(states(1), expected, atol=1e-5)
    assert not torch.allclose(states(2), expected, atol=0.01)
    with pytest.raises(UserError, match="8 features an entity, and the run had 5"):
        model.on_graph(tmp_path / "new", write(tmp_path / "c.npz", labels=GIVEN, features=VECTORS))

    file.unlink()
    shutil.rmtree(tmp_path / "cache")
    assert load(model.run.folder).evaluate()["queries"] == 24
    with pytest.raises(UserError, match=r"does not exist.*--features"):
        model.on_graph(tmp_path / "new")


def test_text_is_encoded_once_as_the_mean_of_its_tokens(made_model, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "city", "spy", '"', ","]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).eval()
    for part in (tokenizer, bert):
        part.save_pretrained(tmp_path / "bert")
    texts = {"São Paulo": 'a city, a "city, a city, a city', "007": "spy", "other": "a", "7": "a spy", "NA": ""}
    rows = "".join(f"{label}\t{text}\r\n" for label, text in texts.items())
    (tmp_path / "text.txt").write_bytes(f"id\tdescription\r\n{rows}".encode())
    settings = (f"features.text={tmp_path}/text.txt", f"features.encoder={tmp_path}/bert", "features.max_tokens=9")

    features = prepared(made_model, tmp_path, *settings)
    assert features.missing == len(LABELS) - 3
    for label in ("São Paulo", "007", "7"):
        tokens = tokenizer(texts[label], truncation=True, max_length=9, return_tensors="pt")
        mean = bert(**tokens).last_hidden_state[0].mean(0).detach()
        assert np.allclose(features.vectors[sorted(LABELS).index(label)], mean / mean.norm(), atol=1e-5)
    monkeypatch.delattr(feature_files, "write_features")
    assert prepared(made_model, tmp_path, *settings).folder == features.folder


@pytest.mark.long
def test_the_default_encoder_downloads_by_name_and_finds_like_meanings(made_model, tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "text.tsv").write_text("007\ta British spy\n7\ta secret agent\nNA\ta chemical element\n")
    config = load_config("kg-demo", [f"features.text={tmp_path}/text.tsv", f"cache_dir={tmp_path}"])
    try:
        download_encoder(config.features, config.cache_dir)
    except UserError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")
    graph = made_model.graph
    spy, agent, element = prepare_features(config, graph).vectors[graph.entity_ids(["007", "7", "NA"])]
    assert spy @ agent > spy @ element + 0.2
