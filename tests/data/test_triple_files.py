"""What users' files of triples hold, and how each is read or refused."""

import csv
import gzip
import io
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from introfactor.config.data import GraphData
from introfactor.data import prepare_graph, tables
from tests.data.triples import labelled, tsv

AWKWARD = [
    "NA",
    "null",
    "nan",
    "007",
    "7",
    "1e3",
    'O"Hara',
    "São Paulo",
    "[red]",
    "=1+1",
    "a,0",
    "b;c",
    "#1",
    "it's",
    "\\N",
    '"x',
]
TRIPLES = sorted(
    (head, ("parent", "parent_inverse")[index % 2], AWKWARD[index - 1]) for index, head in enumerate(AWKWARD)
)
CLEAN = tsv(TRIPLES)


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def as_parquet(rows, names=("head", "relation", "tail")):
    content = io.BytesIO()
    pq.write_table(pa.table(list(zip(*rows, strict=True)), names=names), content)
    return content.getvalue()


FORMS = {
    "crlf.tsv": CLEAN.replace("\n", "\r\n"),
    "cr.tsv": CLEAN.replace("\n", "\r"),
    "mixed-ends.tsv": CLEAN.replace("\n", "\r\n", 3),
    "bom.txt": "\ufeff" + CLEAN,
    "blank-lines.tsv": "\n" + CLEAN.replace("\n", "\n\n  \n\t\t\n\t\n", 2) + "\n\n",
    "no-last-newline.tsv": CLEAN[:-1],
    "padded.tsv": CLEAN.replace("\t", " \t "),
    "trailing-tabs.tsv": CLEAN.replace("\n", "\t\t\n"),
    "reversed.tsv.gz": gzip.compress(tsv(TRIPLES[::-1]).encode()),
    "commented.tsv": "# made by hand\n" + CLEAN,
    "commas.csv": as_csv(TRIPLES),
    "commas.tsv": as_csv(TRIPLES),
    "semicolons.csv": as_csv(TRIPLES, delimiter=";"),
    "QUOTED.CSV": "\ufeff" + as_csv([*TRIPLES, ("", "", "")], quoting=csv.QUOTE_ALL),
    "header.csv": as_csv([("Subject", "Predicate", "Object"), *TRIPLES]),
    "title.csv": "My graph\n\n" + as_csv([("tail", "head", "relation"), *((t, h, r) for h, r, t in TRIPLES)]),
    "padded-title.csv": as_csv(
        [("Export, 2024", "", ""), ("", "", ""), ("head", "relation", "tail"), *TRIPLES], delimiter=";"
    ),
    "row-numbers.csv": as_csv([("", "source", "relation", "target"), *((n, *row) for n, row in enumerate(TRIPLES))]),
    "joined.tsv": tsv([("h", "r", "t"), *TRIPLES[:5], ("h", "r", "t"), *TRIPLES[5:]]),
    "columns.parquet": as_parquet([row[::-1] for row in TRIPLES], ("object", "predicate", "subject")),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_graph_of_the_clean_file(name, write, graph_of):
    graph = graph_of(write(name, FORMS[name]))
    assert labelled(graph) == TRIPLES
    assert graph.relation_labels == ["parent", "parent_inverse"]
    assert graph.fingerprint == graph_of(write("clean.tsv", CLEAN)).fingerprint


LABELS = st.text(st.sampled_from("ab0,;|\"' \\#é漢😀"), min_size=1, max_size=5).filter(
    lambda text: text == text.strip(' "')
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(LABELS, LABELS, LABELS), min_size=1, max_size=12), st.sampled_from(",;\t"), st.integers(1, 40)
)
def test_any_labels_come_back_as_typed(triples, delimiter, block):
    rows = [("head", "relation", "tail"), *triples]
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_BLOCK", block)
        path = Path(name) / "graph.txt"
        path.write_bytes((tsv(rows) if delimiter == "\t" else as_csv(rows, delimiter=delimiter)).encode())
        graph = prepare_graph(GraphData(path=str(path)), Path(name))
        assert labelled(graph) == sorted(set(triples))
        labels = sorted({label for triple in triples for label in triple[::2]})
        assert graph.entity_ids(labels).tolist() == list(range(len(labels)))


@pytest.mark.parametrize(
    ("content", "triples"),
    [
        ("a,0;r;b,0\nb,0;r;c,0\n", [("a,0", "r", "b,0"), ("b,0", "r", "c,0")]),
        ("a r b\nb r c\n", [("a", "r", "b"), ("b", "r", "c")]),
        ('a,r,"b\n"\nb,r,c\n', [("a", "r", "b\n"), ("b", "r", "c")]),
        ('"a"\tr\t"b\n', [('"a"', "r", '"b')]),
    ],
)
def test_delimiters_and_quotes(content, triples, write, graph_of):
    assert labelled(graph_of(write("graph.txt", content))) == triples


def test_a_chosen_delimiter_wins(write, graph_of):
    assert labelled(graph_of(write("g.csv", "a;1,r,b;2\n"), delimiter=",")) == [("a;1", "r", "b;2")]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_read_only_when_named(encoding, write, graph_of, refusal):
    path = write("graph.tsv", CLEAN.encode(encoding))
    line = 1 if encoding == "utf-16" else CLEAN[: CLEAN.index("ã")].count("\n") + 1
    message = refusal(graph_of, path)
    assert f"graph.tsv, line {line}: this is not UTF-8" in message and "data.encoding" in message
    assert labelled(graph_of(path, encoding=encoding)) == TRIPLES


def test_a_path_stays_text(write, graph_of, tmp_path):
    data = GraphData(path=str(write("g*.tsv", CLEAN)))
    assert labelled(prepare_graph(data, tmp_path / "it's [a] cache" / "c0=1")) == TRIPLES
    write('it\'s $(a) "b"/x=1/g1.parquet', as_parquet([("wrong", "r", "file")]))
    assert labelled(graph_of(write('it\'s $(a) "b"/x=1/g[1].parquet', as_parquet(TRIPLES)))) == TRIPLES


def test_numbers_in_parquet_are_labels(write, graph_of):
    assert labelled(graph_of(write("g.parquet", as_parquet([(10, 0, 9)])))) == [("10", "0", "9")]


MANY = tsv((f"e{index}", "r", f"e{index + 1}") for index in range(300))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.tsv", "a\tr\n" + MANY, "g.tsv, line 1: 2 fields where 3 are expected"),
        ("g.tsv", MANY + "\na\tr\n", "g.tsv, line 302: 2 fields where 3 are expected"),
        ("g.tsv", MANY + "a\tr\tb\tc\n", "g.tsv, line 301: 4 fields where 3 are expected"),
        ("g.csv", "Eva Ashby,Leo Ashby\nLeo Ashby,Ida Ashby\n", "g.csv, line 1: 2 fields where 3 are expected"),
        ("g.tsv", MANY + "a\t\tb\n", "g.tsv, line 301: the relation is empty"),
        ("g.csv", 'title\nhead,relation,tail\n"a\nb",r,c\n\na,r," "\n', "g.csv, line 6: the tail is empty"),
        ("g.csv", 'a,r,b\nb,r,"c\nc,r,d\n', "g.csv, line 2: bad quoting"),
        ("g.tsv", MANY + "a\tr\t" + "b" * 200_000 + "\n", "g.tsv, line 301: over the limit of 131,072"),
        ("g.tsv", (MANY * 9).encode() + b"\xff\tr\tb\n", "g.tsv, line 2701: this is not UTF-8"),
        ("g.tsv", MANY.encode("utf-16-le"), "g.tsv, line 1: this is not UTF-8"),
        ("g.tsv", "\n", "g.tsv holds no triples"),
        ("g.csv", "head,relation,tail\n", "g.csv holds no triples"),
        ("g.tsv.gz", gzip.compress(MANY.encode())[:-20], "g.tsv.gz is not a whole gzip file"),
        ("g.parquet", MANY, "g.parquet cannot be read as Parquet"),
        ("g.parquet", as_parquet([("a", "r", "b"), ("a", "r", None)]), "g.parquet, row 2: an empty tail"),
        ("g.parquet", as_parquet([("a", "r", ["b"])]), "the column tail holds list"),
        ("g.xlsx", b"PK", ".xlsx is not read"),
        ("g.nt", "<a:a> <a:r> <a:b> .\n\n<a:a> <a:r> .\n", "g.nt, line 3: not N-Triples"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith(("g.", ".", "the")) else "",
)
def test_a_bad_file_is_refused_with_its_line(name, content, message, write, graph_of, refusal):
    assert message in refusal(graph_of, write(name, content))


@pytest.mark.parametrize(
    ("name", "header", "columns"),
    [
        ("g.csv", ("drug", "effect", "disease"), ["drug", "effect", "disease"]),
        ("g.parquet", ("drug", "effect", "disease"), "1,2,3"),
        ("g.csv", ("head", "relation", "tail", "weight"), ["head", "relation", "tail"]),
        ("g.csv", ("head", "relation", "tail", "weight"), [1, 2, 3]),
        ("g.csv", ("A", "B", "C", "D"), {"head": "a", "relation": "b", "tail": "c"}),
    ],
)
def test_other_columns_are_listed_until_they_are_picked(name, header, columns, write, graph_of, refusal):
    rows = [(*triple, "0.5")[: len(header)] for triple in TRIPLES]
    path = write(name, as_csv([header, *rows]) if name == "g.csv" else as_parquet(rows, header))
    message = refusal(graph_of, path)
    assert ", ".join(header) in message and "data.columns" in message
    assert ", ".join(header) in refusal(graph_of, path, columns=["x", "y", "z"])
    assert labelled(graph_of(path, columns=columns)) == TRIPLES


def test_positions_pick_columns_without_a_header(write, graph_of):
    path = write("g.tsv", tsv((head, tail, relation, "1") for head, relation, tail in TRIPLES))
    assert labelled(graph_of(path, columns=[1, 3, 2])) == TRIPLES


def test_a_first_triple_that_looks_like_a_header_can_be_kept(write, graph_of):
    assert ("x", "y", "z") in labelled(graph_of(write("g.tsv", "x\ty\tz\n" + CLEAN), columns=[1, 2, 3]))


def test_a_header_under_columns_picked_by_position_is_pointed_out(write, graph_of):
    rows = [(head, tail, "0.5", relation) for head, relation, tail in TRIPLES]
    headed = write("a.csv", as_csv([("drug", "disease", "score", "effect"), *rows]))
    assert any("data.columns=[drug,effect,disease]" in note for note in graph_of(headed, columns=[1, 4, 2]).notes)
    assert not any("header" in note for note in graph_of(write("b.csv", as_csv(rows)), columns=[1, 4, 2]).notes)


def test_a_first_row_with_one_of_the_runs_relations_is_a_triple(write, graph_of, refusal):
    path, relations = write("g.tsv", "x\trare\ty\n" + CLEAN), ["parent", "parent_inverse"]
    assert labelled(graph_of(path, [*relations, "rare"])) == sorted([("x", "rare", "y"), *TRIPLES])
    assert "never saw the relation rare" in refusal(graph_of, path, relations)


def test_a_number_stands_for_its_label(write, graph_of):
    assert graph_of(write("g.tsv", "007\tr\t7\n")).entity_ids([7]).tolist() == [1]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ('"a"\t"r"\t"b"\n', "Every relation is in quotes"),
        (tsv((f"e{index}", f"e{index + 1}", "r") for index in range(20)), "data.columns=[1,3,2]"),
        ("a b\tr\ta\xa0b\né\tr\te\u0301\n", "an accent's encoding: 2"),
    ],
    ids=["quotes", "order", "look-alikes"],
)
def test_a_likely_mistake_is_pointed_out(content, note, write, graph_of, capsys):
    graph_of(write("g.tsv", content))
    assert note in capsys.readouterr().err


def test_ntriples_keep_iris_whole_and_count_literals(write, graph_of, capsys):
    content = (
        "# a comment\n"
        "<http://a.org/St._Louis> <http://a.org/in> <http://a.org/U.S.> .\r\n"
        "_:b1 <http://a.org/in> <http://a.org/S\\u00E3o> .\n"
        '_:b1 <http://a.org/name> "A <b> ."@en .\n'
        '_:b1 <http://a.org/age> "7"^^<http://www.w3.org/2001/XMLSchema#int> .'
    )
    assert labelled(graph_of(write("g.nt.gz", gzip.compress(content.encode())))) == [
        ("_:b1", "http://a.org/in", "http://a.org/São"),
        ("http://a.org/St._Louis", "http://a.org/in", "http://a.org/U.S."),
    ]
    assert "the object is a literal: 2" in capsys.readouterr().err


TYPED = "relation,x_id,x_type,y_id,y_type\nin,4899,gene,4899,organ\nbinds,7,bio:drug,4899,gene\n"
TYPED_COLUMNS = ["x_id", "relation", "y_id", "x_type", "y_type"]


def test_types_join_the_identity_and_names_are_shown(write, graph_of, capsys):
    names = write(
        "nodes.csv", "node_index,node_id,node_type,node_name\n0,4899,gene,NRF1\n1,4899,organ,liver\n2,5,gene,x\n"
    )
    graph = graph_of(write("kg.csv", TYPED), columns=TYPED_COLUMNS, entities=names)
    assert labelled(graph) == [("bio:drug::7", "binds", "gene::4899"), ("gene::4899", "in", "organ::4899")]
    assert graph.entity_names(range(3)) == ["bio:drug::7", "NRF1", "liver"]
    assert "without a display name: 1" in capsys.readouterr().err
    assert graph.entity_types == ["bio:drug", "gene", "organ"]
    assert graph.entities_of_type("gene").tolist() == [1]
    assert graph.entity_ids(["liver", "7", "gene::4899"]).tolist() == [2, 0, 1]


def test_what_types_make_ambiguous_is_refused(write, graph_of, refusal):
    graph = graph_of(write("kg.csv", TYPED), columns=TYPED_COLUMNS)
    assert "gene::4899, organ::4899" in refusal(graph.entity_ids, ["4899"])
    assert "Did you mean gene?" in refusal(graph.entities_of_type, "genes")
    assert "row 3: a type that holds ::" in refusal(
        graph_of, write("b.csv", TYPED + "in,1,a:,2,b\n"), columns=TYPED_COLUMNS
    )


def test_names_need_no_header_and_can_be_picked(write, graph_of, refusal):
    path = write("g/edges.tsv", "a\tr\tb\n")
    plain, wide = write("g/names.txt", 'a\tan "a, b, c\nb\t\n'), write("wide.csv", "text,code,extra\nBee,b,1\n")
    assert graph_of(path.parent, entities=plain).entity_names([0, 1]) == ['an "a, b, c', "b"]
    assert graph_of(path, entities=wide, entity_columns={"id": "code", "name": "text"}).entity_names([1]) == ["Bee"]
    assert "text, code, extra" in refusal(graph_of, path, entities=wide)
    assert "names none of the entities" in refusal(graph_of, path, entities=write("other.tsv", "x\ty\n"))


def test_bars_in_the_labels_of_a_csv_file_are_not_taken_for_its_delimiter(write, graph_of, refusal):
    path = write("g.csv", "MESH|1,treats,DO|2\nMESH|3,treats,DO|2\n")
    assert "data.delimiter=," in refusal(graph_of, path)
    assert graph_of(path, delimiter=",").entity_labels(range(3)) == ["DO|2", "MESH|1", "MESH|3"]


def test_a_first_label_may_start_like_a_comment(write, graph_of):
    graph = graph_of(write("g.tsv", "# songs\n# 1 Crush\tby\tGarbage\nMilk\tby\tGarbage\n"))
    assert graph.entity_labels(range(graph.num_entities)) == ["# 1 Crush", "Garbage", "Milk"]
