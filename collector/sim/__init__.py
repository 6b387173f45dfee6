"""Sniper and HotSniper: the driver, the readers of their results, and power from McPAT."""

from collector.lazy import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
