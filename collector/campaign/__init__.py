"""Campaigns: a file of sweeps, planned into runs and carried out."""

from collector.lazy import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
