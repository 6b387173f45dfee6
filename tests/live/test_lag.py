import numpy as np
import pytest

from collector.errors import WattrigError
from collector.live import Host, lag
from collector.live.hosts import SensorSpec, parse_sensors

EDGES_S = np.array([10, 20.37, 31.11, 41.11, 51.48, 62.22])


def readings(delay_s, smoothing_s, step_w=150.0, noise_w=4.0):
    """A made-up BMC: once a second, the mean over `smoothing_s` that ended `delay_s` ago."""
    ends = np.arange(1.3, 72)
    moments = ends[:, None] - delay_s - np.linspace(0, smoothing_s, 200)
    load = (np.searchsorted(EDGES_S, moments) % 2).mean(axis=1)
    watts = 100 + step_w * load + np.random.default_rng(0).normal(0, noise_w, len(ends))
    watts[[5, 30]] = np.nan
    return (ends - 1) * 1e9, ends * 1e9, watts


@pytest.mark.parametrize(("delay_s", "smoothing_s"), [(0, 1), (2.4, 1), (1, 4), (0, 0.001), (5.5, 2)])
def test_the_lag_is_that_of_the_readings_middle(delay_s, smoothing_s):
    found = lag.fit_lag("bmc", *readings(delay_s, smoothing_s), EDGES_S * 1e9)
    assert found.lag_ns / 1e9 == pytest.approx(delay_s + (smoothing_s - 1) / 2, abs=0.3)
    assert found.step_w == pytest.approx(150, rel=0.25)


@pytest.mark.parametrize(
    "rows", [readings(0, 1, step_w=0), readings(0, 1, 0, 0), readings(0, 1, step_w=-150), readings(8.5, 1)]
)
def test_a_sensor_that_does_not_follow_gets_no_lag(rows):
    with pytest.raises(WattrigError, match="did not follow"):
        lag.fit_lag("bmc", *rows, EDGES_S * 1e9)


def test_load_steps_run_and_each_sensor_gets_its_own_lag(monkeypatch):
    def fit(sensor, start_ns, end_ns, watts, edges_ns):
        assert (np.diff(edges_ns) >= 0).all()
        assert (len(edges_ns), start_ns[0], len(end_ns)) == (6, 0, len(watts))
        return lag.Lag(sensor, round(np.nanmax(watts) * 1e6), 1)

    monkeypatch.setattr(lag, "fit_lag", fit)
    afar = SensorSpec.model_validate({"kind": "command", "command": "echo 300", "on_gateway": True})
    host = lag.with_measured_lag(Host(sensors=(afar, *parse_sensors(["command:echo 40"]))), "20ms")
    assert [spec.lag_ns for spec in host.sensors] == [300_000_000, 40_000_000]
