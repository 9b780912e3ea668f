"""Triples in terms of labels, which is how the tests state what is right."""

SPLITS = ("train", "valid", "test")


def tsv(triples, delimiter="\t"):
    return "".join(delimiter.join(triple) + "\n" for triple in triples)


def labelled(graph, *splits):
    """The sorted triples of the splits, or of all."""
    return sorted(
        (graph.entity_labels([head])[0], graph.relation_labels[relation], graph.entity_labels([tail])[0])
        for split in splits or SPLITS
        for head, relation, tail in graph.triples(split)
    )
