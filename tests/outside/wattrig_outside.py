"""An importer, a target and a model family, as a package of someone else's would add them."""

from dataclasses import dataclass

import numpy as np

import wattrig
from collector.dataset import Column, Sensor, Stream
from collector.importers import Trace
from collector.modeling import Family, Fitted
from collector.modeling.predictors import Linear

SECOND = 10**9


def rows(stream, label, **values):
    """One a second."""
    start = np.arange(len(*values.values())) * SECOND
    return wattrig.Rows(stream, label, np.zeros(len(start), np.int32), start, start + SECOND, values)


def recognises(path, head):
    return head.startswith(b"# wlog")


def read(path, options, ledger):
    loops, watts = np.loadtxt(path, unpack=True)
    trace = Trace()
    trace.add(Stream(columns={"loops": Column()}), rows("log", "machine", loops=loops))
    trace.add(Sensor(primary=True), rows("wall", "node:total", power_w=watts))
    yield trace


class Loops(wattrig.Target):
    """A made-up machine, which takes a fixed energy for each loop."""

    joules: float = 1

    def prepare(self, cases, *, offline):
        return PreparedLoops(joules=self.joules)


@dataclass(frozen=True, kw_only=True)
class PreparedLoops(wattrig.PreparedTarget):
    joules: float

    def identity(self, case, variant):
        return self.joules

    def execute(self, attempt):
        run, loops = attempt.run, np.array(attempt.case.workloads[0].argv[1:], float)
        run.counters["log"] = Stream(columns={"loops": Column()}, period_ns=SECOND)
        run.sensors["wall"] = Sensor(primary=True, period_ns=SECOND)
        with attempt.dataset.write(run) as writer:
            writer.add(rows("log", "machine", loops=loops))
            writer.add(rows("wall", "node:total", power_w=self.joules * loops))
            writer.commit()
        return run


def fit_ratio(samples, settings):
    return Fitted(Linear(weights=[samples.y.sum() / samples.x.sum()], intercept=0), samples)


RATIO = Family(fit_ratio)
