"""Importers: tables, perf stat, turbostat, meters' logs and job tables."""

from collector.importers.cells.delimited import TableFile, read_table
from collector.importers.jobs import Labelling, label_runs
from collector.importers.options import ImportOptions

__all__ = ["ImportOptions", "Labelling", "TableFile", "label_runs", "read_table"]
