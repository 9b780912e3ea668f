"""N-Triples as a Parquet table of labels."""

from itertools import islice
from pathlib import Path

from introfactor.data.files import numbered_lines
from introfactor.errors import UserError

# A literal can be a whole article.
MAX_LINE = 2**24
_BATCH_LINES = 2**15


def convert(path: Path, encoding: str, table: Path) -> int:
    """Write the triples between IRIs and blank nodes to `table`. Returns how many others were left out."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyoxigraph import BlankNode, NamedNode, RdfFormat, parse

    schema = pa.schema([(column, pa.string()) for column in ("head", "relation", "tail")])
    lines, left_out = numbered_lines(path, encoding, MAX_LINE), 0
    with pq.ParquetWriter(table, schema) as writer:
        while batch := list(islice(lines, _BATCH_LINES)):
            labels: list[str] = []
            try:
                # Lenient about what an IRI may hold, as the large public dumps need.
                for triple in parse("".join(line for _, line in batch), RdfFormat.N_TRIPLES, lenient=True):
                    terms = (triple.subject, triple.predicate, triple.object)
                    if isinstance(terms[2], NamedNode | BlankNode):
                        labels += (term.value if isinstance(term, NamedNode) else str(term) for term in terms)
                    else:
                        left_out += 1
            except SyntaxError as error:
                line, cause = batch[0][0] + (error.lineno or 1) - 1, error.msg.partition(": ")[2] or error.msg
                raise UserError(f"{path}, line {line}: not N-Triples ({cause}). Mend or remove the line.") from None
            writer.write_table(pa.table([labels[column::3] for column in range(3)], schema=schema))
    return left_out
