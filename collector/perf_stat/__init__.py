"""The output of `perf stat`, in any of its forms, as an array of counts for each event."""

from collector.perf_stat.dialects import Dialect, detect
from collector.perf_stat.recordings import CountedEvent, PerfOutput, parse, read

__all__ = ["CountedEvent", "Dialect", "PerfOutput", "detect", "parse", "read"]
