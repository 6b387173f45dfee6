"""Event tables for each processor, and which events fit together."""

from collector.events.model import Event, EventGroup, EventPlan, Placement
from collector.events.plan import can_count_together, plan_events, plan_passes, type_facts
from collector.events.resolve import split_names
from collector.events.table import machine_types
from collector.facts import Encoding

__all__ = [
    "Encoding",
    "Event",
    "EventGroup",
    "EventPlan",
    "Placement",
    "can_count_together",
    "machine_types",
    "plan_events",
    "plan_passes",
    "split_names",
    "type_facts",
]
