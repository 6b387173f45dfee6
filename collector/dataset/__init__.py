"""Datasets: the store, alignment, features, export and quality checks."""

from collector.lazy import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
