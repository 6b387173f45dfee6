"""Event tables for each processor, and which events fit together."""

from collector.events.plan import can_count_together, plan_events, plan_passes, type_facts
from collector.events.table import machine_types

__all__ = ["can_count_together", "machine_types", "plan_events", "plan_passes", "type_facts"]
