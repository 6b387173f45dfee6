"""What a recording's frames mean: enough to decode them, live or from a file."""

from collections.abc import Sequence

from collector.dataset.schema import Record, Scope, Sensor, Stream


class StreamLayout(Record):
    name: str
    stream: Stream
    scope: Scope
    indexes: list[int]  # a series for each; series are numbered through all streams in turn
    sampled: bool  # by a kernel timer, rather than read by the agent
    timed: bool  # rows keep the times enabled and running, since the group may not always be counting


class MeterLayout(Record):
    name: str
    sensor: Sensor
    channels: Sequence[tuple[str, int]]  # domain and index
    cumulative: bool  # joules so far, rather than watts


class FrameLayout(Record):
    streams: list[StreamLayout]
    meters: list[MeterLayout]
