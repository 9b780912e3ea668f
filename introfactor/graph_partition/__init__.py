"""Which rank owns which entity. A partition decides balance and traffic, never the step."""

from introfactor.graph_partition.partition import Partition, partition_graph
from introfactor.graph_partition.report import Quality, measure

__all__ = ["Partition", "Quality", "measure", "partition_graph"]
