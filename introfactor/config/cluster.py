"""Settings for starting ranks and for SLURM. They never change what a run computes."""

from pydantic import PositiveFloat

from introfactor.config.section import Section


class LaunchSettings(Section):
    timeout: PositiveFloat = 300
    """Seconds to wait for all ranks to arrive."""


class SlurmSettings(Section):
    pass
