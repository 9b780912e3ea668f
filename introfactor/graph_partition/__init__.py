"""Which rank owns which entity. A partition decides balance and traffic, never the step."""

from introfactor.graph_partition.partition import Partition, partition_graph

__all__ = ["Partition", "partition_graph"]
