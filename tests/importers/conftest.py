import itertools

import pandas as pd
import pytest

from collector.dataset import Dataset
from collector.importing import import_paths


@pytest.fixture
def save(tmp_path):
    def write(text, name="trace.csv"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


class Loaded:
    """A fresh dataset with something imported into it."""

    def __init__(self, paths, folder, **options):
        self.result = import_paths(paths, folder, **{"timezone": "UTC"} | options)
        self.dataset = Dataset(folder)
        self.file = self.result.files[0]
        self.runs = self.dataset.runs()

    def frame(self, **query):
        return self.dataset.to_pandas(**query)

    @property
    def features(self):
        return [feature.name for feature in self.dataset.table(features="all").features]

    def joules(self, **query):
        rows = self.frame(**query)
        return (rows.power_w * (rows.end_ns - rows.start_ns)).sum() / 1e9

    def stored_joules(self):
        """From the files of the primary sensors, so that no table's choice of rows comes between."""
        total = 0
        for run in self.dataset.runs():
            for name in (name for name, sensor in run.sensors.items() if sensor.primary):
                (path,) = self.dataset.path.glob(f"**/{run.run_id}/power/{name}.parquet")
                rows = pd.read_parquet(path).reindex(columns=["start_ns", "end_ns", "energy_j", "power_w"])
                total += rows.energy_j.fillna(rows.power_w * (rows.end_ns - rows.start_ns) / 1e9).sum()
        return total


@pytest.fixture
def load(tmp_path, save):
    """Imports a path, or text saved as a file."""
    numbers = itertools.count()

    def run(source, name="trace.csv", **options):
        paths = save(source, name) if isinstance(source, str | bytes) else source
        return Loaded(paths, tmp_path / f"dataset-{next(numbers)}", **options)

    return run
