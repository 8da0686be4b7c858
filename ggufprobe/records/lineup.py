"""Several records side by side."""

from ggufprobe.records.base import Section


class Lineup(Section):
    """What `report` makes of several records."""
