"""The host side of live recording: transports, decoding and storing."""

from collector.lazy import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
