"""A made-up genealogy of any size: four generations of couples, half of whom have two sons and two daughters."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from introfactor.seeded import permute, stream

_GENERATIONS = 4
_MEN = "Adam Boris Carl David Emil Felix George Hugo Ivan Jonas Karl Leo Max Noah Oscar Paul Ravi Sam Theo Victor"
_WOMEN = "Alice Bella Clara Dora Eva Freya Grace Hanna Ida Julia Kate Lena Maya Nora Olga Paula Rosa Sara Tess Vera"
_SURNAME_STARTS = "Ash Black Brad Brook Clay Cran Fair Green Hart Haw Kings Lang Mar North Oak Red Stan Thorn West Whit"
_SURNAME_ENDS = (
    "bourne bridge bury by combe croft dale field ford gate ham hill ley more ridge stead ton well wick wood"
)


def write_genealogy(path: Path, people: int) -> None:
    """A Parquet file of triples such as (Eva Ashby, has_father, Leo Ashby)."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    father, children = _families(people)
    names = pa.array(_names(father), pa.large_string())
    schema = pa.schema([(column, pa.large_string()) for column in ("head", "relation", "tail")])
    with pq.ParquetWriter(path, schema) as writer:
        for relations, relatives in _relatives(father, children):
            heads = np.flatnonzero((relatives[:people] >= 0) & (relatives[:people] < people))
            tails = relatives[heads]
            labels = pa.array(relations, pa.large_string()).take(tails % 2)
            writer.write_table(pa.table([names.take(heads), labels, names.take(tails)], schema=schema))


def _families(people: int) -> tuple[np.ndarray, np.ndarray]:
    """Each person's father `[n]` and children `[n, 4]`, or −1. Person 2c is a man, and 2c + 1 is his wife."""
    families = -(-people // (4 * _GENERATIONS))
    couples = 2 * families
    father = np.full(2 * couples * _GENERATIONS, -1)
    children = np.full((len(father), 4), -1)
    family = np.arange(families)
    for generation in range(1, _GENERATIONS):
        key = stream(0, "genealogy", generation)
        fathers = 2 * ((generation - 1) * couples + permute(key, family, couples))
        for child in range(4):
            pair, is_daughter = divmod(child, 2)
            # A daughter marries into another family than her own.
            in_laws = (family + is_daughter * (1 + stream(key, pair) % (families - 1))) % families
            born = 2 * (generation * couples + pair * families + in_laws) + is_daughter
            father[born] = fathers
            children[fathers, child] = children[fathers + 1, child] = born
    return father, children


def _relatives(father: np.ndarray, children: np.ndarray) -> Iterator[tuple[tuple[str, str], np.ndarray]]:
    """Each person's relative of some kind, or −1, with the relation's names for a man and for a woman."""

    def then(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(first >= 0, second[first], -1)

    person = np.arange(len(father))
    parents = (father, then(father, person ^ 1))
    siblings = [np.where(then(father, child) == person, -1, then(father, child)) for child in children.T]
    yield ("has_husband", "has_wife"), person ^ 1
    for parent in parents:
        yield ("has_father", "has_mother"), parent
        yield from ((("has_grandfather", "has_grandmother"), then(parent, other)) for other in parents)
        yield from ((("has_uncle", "has_aunt"), then(parent, sibling)) for sibling in siblings)
    yield from ((("has_son", "has_daughter"), child) for child in children.T)
    yield from ((("has_brother", "has_sister"), sibling) for sibling in siblings)


def _names(father: np.ndarray) -> list[str]:
    """Children take the father's surname, and namesakes get a number."""
    first_names = [name for pair in zip(_MEN.split(), _WOMEN.split(), strict=True) for name in pair]
    surnames = [start + end for start in _SURNAME_STARTS.split() for end in _SURNAME_ENDS.split()]
    person = np.arange(len(father))
    founder = person
    for _ in range(_GENERATIONS):
        founder = np.where(father[founder] >= 0, father[founder], founder)
    surname = permute(stream(0, "surnames"), founder % len(surnames), len(surnames))
    first_name = permute(stream(0, "first names"), person, 2**32) % (len(first_names) // 2) * 2 + person % 2
    name = surname * len(first_names) + first_name
    order = np.argsort(name, kind="stable")
    namesakes = np.empty_like(person)
    namesakes[order] = person - name[order].searchsorted(name[order])
    full_names = np.array([f"{first} {last}" for last in surnames for first in first_names], np.dtypes.StringDType())
    numbers = np.where(namesakes > 0, np.strings.add(" ", (namesakes + 1).astype(full_names.dtype)), "")
    names: list[str] = np.strings.add(full_names[name], numbers).tolist()
    return names
