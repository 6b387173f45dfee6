"""A made-up machine whose power follows a known law, so that right answers are known."""

import numpy as np
import pandas as pd

from collector.dataset import Dataset, Run
from collector.importing import import_paths
from collector.modeling import Samples
from tests.dataset.build import MS, add_counters, add_power

IDLE_W = 2.0
JOULES = {"instructions": 1e-9, "misses": 2e-7, "faults": 0.0}
ROWS = 48
WORKLOADS = [f"{suite}/{name}" for suite in ("npb", "parsec") for name in "abcd"]


def rates(seed, rows=ROWS):
    random = np.random.default_rng(seed)
    typical = {"instructions": 4e9, "misses": 1e7, "faults": 100}
    return {
        name: rate * random.uniform(0.3, 1) * random.uniform(0.2, 1, rows) for name, rate in typical.items()
    }


def watts(rates):
    return IDLE_W + sum(JOULES[name] * each for name, each in rates.items())


def add(dataset, run_id, counters, power, **run):
    edges = np.arange(len(next(iter(counters.values()))) + 1) * 10 * MS
    with dataset.write(Run(run_id=run_id, **run)) as writer:
        add_counters(writer, edges, {name: each / 100 for name, each in counters.items()})
        if power is not None:
            add_power(writer, edges, power)
        writer.commit()


def make(path, workloads=WORKLOADS, change=lambda counters: counters, powered=True, **run):
    dataset = Dataset.create(path)
    for seed, workload in enumerate(workloads):
        counters = rates(seed)
        add(
            dataset,
            f"run{seed}",
            change(counters),
            watts(counters) if powered else None,
            workload=workload,
            **run,
        )
    return dataset


def samples(law, workloads=12, rows=60, width=5, names=None, noise=0.0, seed=0):
    """Each workload has its own mix of `width` counters, all below 1."""
    random = np.random.default_rng(seed)
    group = np.repeat(np.arange(workloads), rows)
    x = random.uniform(0.2, 1, (workloads, width))[group] * random.uniform(0.1, 1, (len(group), width))
    return Samples.from_arrays(x, law(x) * (1 + noise * random.normal(size=len(x))), group, names)


def logged(seed, rows=120, noise=0.01, idle_w=40.0):
    """A server's log, as a table: seconds, three counters a second, and a noisy meter's watts."""
    random = np.random.default_rng(seed)
    load = random.uniform(0.1, 1, rows)
    scales = {"c0": 4e10, "c1": 2e8, "c2": 5e9}
    counts = {
        name: np.round(scale * random.uniform(0.4, 1) * load * random.uniform(0.5, 1, rows))
        for name, scale in scales.items()
    }
    power = idle_w + 2e-9 * counts["c0"] + 2e-7 * counts["c1"] + 5e-9 * counts["c2"]
    noisy = power * (1 + noise * random.normal(size=rows))
    return pd.DataFrame({"time_s": np.arange(1.0, rows + 1), "power_w": noisy, **counts})


def imported(folder, tables, **options):
    """`tables` has a DataFrame for each file's name, without its suffix."""
    paths = [folder / "logs" / f"{name}.csv" for name in tables]
    for path, table in zip(paths, tables.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False)
    result = import_paths(paths, folder / "data", **{"time": "time_s", "power": "power_w"} | options)
    assert [file.problem for file in result.files if file.problem] == []
    return Dataset(folder / "data")
