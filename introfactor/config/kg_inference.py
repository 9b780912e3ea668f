"""Settings for node features, and for running a ReFactor GNN on a graph that it has not seen."""

from introfactor.config.section import Section


class FeatureSettings(Section):
    pass


class InferenceSettings(Section):
    pass
