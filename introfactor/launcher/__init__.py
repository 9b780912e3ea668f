"""Starting, placing and stopping ranks. Importing this package does not import torch."""

from introfactor.launcher.failures import first_rank_speaks
from introfactor.launcher.joining import join, join_if_launched
from introfactor.launcher.local import spread, start_ranks

__all__ = ["first_rank_speaks", "join", "join_if_launched", "spread", "start_ranks"]
