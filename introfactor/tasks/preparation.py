"""Everything that a run needs before its ranks start, so that no GPU waits for it."""

from introfactor.config import Config, KGConfig
from introfactor.data import Corpus, Graph, pin_source, prepare_graph
from introfactor.tasks.kg.features import download_encoder, prepare_features
from introfactor.tasks.lm.origin import training_corpus


def download(config: Config) -> Config:
    """Fetch what the config names. The result means the same without internet access, in any working directory."""
    if isinstance(config, KGConfig):
        download_encoder(config.features, config.cache_dir)
    return config.model_copy(update={"data": pin_source(config.data, config.cache_dir)})


def prepare(config: Config) -> Graph | Corpus:
    """Read the data into the cache, as training will ask for it."""
    if not isinstance(config, KGConfig):
        return training_corpus(config)
    graph = prepare_graph(config.data, config.cache_dir)
    prepare_features(config, graph)
    return graph
