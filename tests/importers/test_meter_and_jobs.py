import random
from datetime import datetime, timedelta

import pytest

from collector.dataset import Dataset
from collector.errors import InputError
from collector.importers import label_runs
from collector.importers.cells.delimited import TableFile
from collector.importers.jobs import _nodes_in

PERF = "".join(f"{n / 2:16.9f},{n},,cycles,9,100.00,,\n" for n in range(1, 21))
STARTED = "# started on Fri Mar 14 15:00:00 2025\n\n"
METER = "time;Watts\n" + "".join(f"2025-03-14 15:00:{n:02};{100 + n},5\n" for n in range(15))


def test_a_meter_joins_by_time_and_conserves_both(load, save):
    loaded = load(STARTED + PERF, meter=save(METER, "meter.csv"))
    rows = loaded.frame()
    assert rows.power_w.tolist() == [100.5 + n for n in range(1, 11)]
    assert (rows.cycles[0], rows.cycles.sum()) == (1 + 2, 210)
    assert "outside the counters' time: 5" in loaded.result.notes[0]


def test_counters_without_dates_need_their_start(load, save):
    meter = save(METER, "meter.csv")
    with pytest.raises(InputError, match="`start=`"):
        load(PERF, meter=meter)
    with pytest.raises(InputError, match="do not overlap"):
        load(PERF, meter=meter, start="2025-03-14 16:00:00")
    assert load(PERF, meter=meter, start="2025-03-14T16:00:02+01:00").frame().power_w[0] == 103.5


def test_a_table_of_counters_joins_too(load, save):
    counters = "stamp,cycles\n" + "".join(f"{1741964400 + n},7\n" for n in range(3, 6))
    rows = load(counters, time="stamp", meter=save(METER, "meter.csv")).frame()
    assert rows.power_w.tolist() == [103.5, 104.5, 105.5]


BY_FEED = "time,feed,watts\n" + "".join(
    f"{1741964400 + n},{feed},{watts}\n" for n in range(15) for feed, watts in (("a", 100), ("b", n + 0.5))
)


@pytest.mark.parametrize(
    ("log", "own"),
    [
        ("".join(f"{1741964400 + n},{100.5 + n}\n" for n in range(15)), "columns=time,watts"),
        (BY_FEED, "device=feed"),
        (METER.replace("time", "# Zähler\ntime").encode("cp1252"), "encoding=cp1252"),
    ],
    ids=["columns", "device", "encoding"],
)
def test_a_meters_refusal_names_an_option_that_reaches_it(load, save, wattrig, tmp_path, log, own):
    meter = save(log, "meter.csv")
    with pytest.raises(InputError, match=f"`meter_options='{own.partition('=')[0]}="):
        load(STARTED + PERF, meter=meter)
    loaded = load(STARTED + PERF, meter=meter, meter_options=own)
    assert loaded.frame().power_w.tolist() == [100.5 + n for n in range(1, 11)]
    flags = ["--meter", meter, "--meter-options", own, "--timezone", "UTC"]
    wattrig("import", loaded.file.path, "-o", tmp_path / "by-flags", *flags)
    assert Dataset(tmp_path / "by-flags").run_ids() == loaded.dataset.run_ids()


@pytest.mark.parametrize("own", ["colums=a,b", "sheet"])
def test_a_meters_options_are_checked(load, save, own):
    with pytest.raises(InputError, match="takes KEY=VALUE"):
        load(STARTED + PERF, meter=save(METER, "meter.csv"), meter_options=own)


JOBS = [
    ("JobID", "JobName", "Partition", "Start", "End", "NodeList"),
    ("7", "fft", "main", "2025-03-14T14:00:00", "2025-03-14T15:00:03", "n[01-02]"),
    ("7.batch", "batch", "", "2025-03-14T14:00:00", "2025-03-14T15:00:03", "n01"),
    ("7.0", "orted", "", "2025-03-14T14:00:00", "2025-03-14T15:00:03", "n02"),
    ("8_1", "lu", "main", "2025-03-14T15:00:02", "2025-03-14T15:00:05", "n02"),
    ("9", "elsewhere", "main", "2025-03-14T15:00:00", "2025-03-14T15:00:09", "n03"),
    ("10", "open end", "main", "2025-03-14T15:00:08", "Unknown", "n02"),
    ("11", "waiting", "main", "Unknown", "Unknown", "None assigned"),
]
SACCT = {
    "-P": "".join("|".join(row) + "\n" for row in JOBS),
    "-p": "".join("|".join(row) + "|\n" for row in JOBS),
    "aligned": "".join(
        " ".join(cell.rjust(19) for cell in row) + " \n" for row in [JOBS[0], ["-" * 19] * 6, *JOBS[1:]]
    ),
}
LABELS = ["fft"] * 4 + ["fft+lu"] * 2 + ["lu"] * 4 + ["none"] * 6 + ["open end"] * 4


def labels(loaded):
    return loaded.frame().workload.astype(object).fillna("none").tolist()


@pytest.mark.parametrize("table", SACCT.values(), ids=SACCT)
def test_jobs_label_an_import(load, save, table):
    assert labels(load(STARTED + PERF, jobs=save(table, "jobs.txt"), host="n02.example.org")) == LABELS


def test_labelling_a_dataset_again_changes_nothing(load, save, wattrig):
    loaded = load(STARTED + PERF, workload="none")
    arguments = ["label", loaded.dataset.path, save(SACCT["-P"], "jobs.txt"), "--timezone", "UTC"]
    assert "--host" in wattrig(*arguments, status=2).err
    for _ in range(2):
        assert wattrig(*arguments, "--host", "n02", "--json").json["jobs"] == 4
        assert labels(loaded) == LABELS


def test_labels_from_another_table_are_kept(load, save):
    loaded = load(STARTED + PERF, workload="none")
    for name, second in (("fft", 0), ("lu", 5)):
        jobs = save(f"JobName|Start|Elapsed\n{name}|2025-03-14T15:00:0{second}|00:00:05\n", "jobs.txt")
        label_runs(loaded.dataset, jobs, timezone="UTC")
    assert labels(loaded) == ["fft"] * 10 + ["lu"] * 10
    with pytest.raises(InputError, match="`timezone=`"):
        label_runs(loaded.dataset, jobs, timezone="Asia/Tokyo")


def test_node_lists():
    assert sorted(_nodes_in("r[1-2]n[08-09,11],login"), key=lambda name: (name == "login", name)) == [
        *(f"r{rack}n{node}" for rack in "12" for node in ("08", "09", "11")),
        "login",
    ]
    for bad in ("n[01-0+", "n[1-999999999]", "a[1-999]b[1-999]"):
        with pytest.raises(InputError, match=r"cut short|more than 100,000 hosts|is not a host"):
            _nodes_in(bad)


def test_a_run_that_the_meter_missed_keeps_its_counters(load, save):
    later = STARTED.replace("15:00", "16:00")
    loaded = load(STARTED + PERF + later + PERF, meter=save(METER, "meter.csv"))
    assert sorted(len(run.sensors) for run in loaded.runs) == [0, 1]


def test_the_meters_log_is_read_once_and_shares_the_name_of_the_time(load, save, monkeypatch):
    opened, pieces = [], TableFile.pieces
    monkeypatch.setattr(TableFile, "pieces", lambda file: opened.append(file.path.name) or pieces(file))
    meter = save("tick,watts\n1000,5\n2000,6\n3000,7\n", "meter.csv")
    rows = load("tick,cycles\n1000,9\n2000,8\n3000,9\n", time="tick:ms", meter=meter).frame()
    assert (rows.power_w.tolist(), opened) == ([5, 6, 7], ["meter.csv", "trace.csv"])


def test_a_misspelt_keyword_of_labelling_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'timezone'"):
        label_runs("dataset", "jobs.txt", time_zone="UTC")


def day_of_logs(save, *, off_by_minutes, busy, meter_minutes=range(1, 601)):
    """Ten hours of counters, and a meter that follows `busy` with some noise."""
    dice, midnight = random.Random(1), datetime(2025, 3, 14)
    counters = "".join(f"{1741910400 + 60 * n},{1000 + 1000 * busy(n)}\n" for n in range(1, 601))
    meter = "".join(
        f"{midnight + timedelta(minutes=n + off_by_minutes)},{100 + 80 * busy(n) + dice.random():.1f}\n"
        for n in meter_minutes
    )
    return {"source": "time,cycles\n" + counters, "meter": save("time,watts\n" + meter, "meter.csv")}


def jobs_of_a_day(minute):
    return random.Random(minute // 7).random()


@pytest.mark.parametrize(
    ("minutes", "zone", "cause"),
    [
        (60, "Europe/Paris", "1 h ahead"),
        (-180, "America/Sao_Paulo", "3 h behind"),
        (330, "Asia/Kolkata", "5.5 h"),
    ],
)
@pytest.mark.parametrize(
    ("busy", "meter_minutes", "evidence"),
    [
        (jobs_of_a_day, range(-900, 1700), "follows 'cycles'"),
        (lambda _: 1, range(-1, 603), "begins and ends"),
    ],
)
def test_a_meter_that_is_hours_off_but_overlaps(
    load, save, minutes, zone, cause, busy, meter_minutes, evidence
):
    logs = day_of_logs(save, off_by_minutes=minutes, busy=busy, meter_minutes=meter_minutes)
    with pytest.raises(InputError, match=f"{cause}.*{evidence}.*`timezone=`"):
        load(**logs)
    for option in ("timezone", "meter_timezone"):
        rows = load(**logs, **{option: zone}).frame()
        assert (rows.power_w - 100 - 80 * (rows.cycles / 1000 - 1)).between(-0.1, 1.1).sum() == 600


@pytest.mark.parametrize(
    ("busy", "meter_minutes"),
    [
        (jobs_of_a_day, range(61, 661)),  # started and stopped an hour later, as its power shows
        (lambda minute: minute % 60 < 20, range(-900, 1700)),  # the same job every hour
        (lambda minute: abs(minute - 200) / 600, range(-900, 1700)),
        (lambda _: 1, range(-900, 1700)),
        (lambda _: 1, range(61, 601)),
    ],
)
def test_a_meter_on_time_is_not_refused(load, save, busy, meter_minutes):
    assert load(**day_of_logs(save, off_by_minutes=0, busy=busy, meter_minutes=meter_minutes)).file.runs
