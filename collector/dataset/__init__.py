"""Datasets: the store, alignment, features, export and quality checks."""

from typing import TYPE_CHECKING

from collector.dataset.merging import merge, sample_dataset
from collector.dataset.overview import info
from collector.dataset.schema import Column, Feature, Job, Run, Sensor, Span, Stream, make_run_id
from collector.dataset.store import Dataset

__all__ = [
    "Column",
    "Dataset",
    "Feature",
    "Job",
    "Run",
    "Sensor",
    "Span",
    "Stream",
    "export",
    "info",
    "make_run_id",
    "merge",
    "sample_dataset",
]

if TYPE_CHECKING:
    from collector.dataset.exporting import export
else:

    def __getattr__(name: str) -> object:
        """Planning a campaign or listing runs should not wait for Arrow to load."""
        if name != "export":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from collector.dataset.exporting import export

        return export
