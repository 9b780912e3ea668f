"""Users' files to memory-mapped arrays. Opening prepared data needs numpy only; the readers load when they run."""

from introfactor.data.corpus import Corpus
from introfactor.data.graph import Graph
from introfactor.data.preparation import pin_source, prepare_corpus, prepare_graph

__all__ = ["Corpus", "Graph", "pin_source", "prepare_corpus", "prepare_graph"]
