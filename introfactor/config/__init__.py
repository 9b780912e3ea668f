"""The typed settings. Nothing here imports torch, so that a mistake is reported at once."""

from introfactor.config.kg import KGConfig
from introfactor.config.lm import LMConfig
from introfactor.config.loading import Config, dump_config, load_config, parse_config

__all__ = ["Config", "KGConfig", "LMConfig", "dump_config", "load_config", "parse_config"]
