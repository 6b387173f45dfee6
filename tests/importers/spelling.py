"""Known power, written in every layout and spelling of a table. Each choice comes from a seeded generator."""

import gzip
import io
import json
import zipfile
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import accumulate
from random import Random
from xml.sax.saxutils import escape
from zoneinfo import ZoneInfo

RAPL_RANGE_UJ = 262_143_328_850
MARCH_14 = 1_741_964_400
CLOCKS_GO_BACK = 1_761_440_400  # 2025-10-26 03:00 in Madrid, which becomes 02:00


@dataclass(frozen=True)
class Truth:
    ends: list[float]  # Unix times
    watts: list[float]
    step: float

    @property
    def joules(self):
        return sum(self.watts) * self.step

    def first(self, rows):
        return replace(self, ends=self.ends[:rows], watts=self.watts[:rows])


@dataclass(frozen=True)
class Written:
    content: bytes
    joules: float
    options: dict = field(default_factory=dict)
    name: str = "log.csv"


def known_power(random):
    rows, step = random.choice([8, 15, 40, 90]), random.choice([1, 2, 10, 60, 300])
    level, spread = random.choice([20, 200, 400]), random.choice([0.02, 0.3, 0.7])
    watts = [round(level * random.uniform(1 - spread, 1 + spread), 2) for _ in range(rows)]
    start = random.choice([MARCH_14, MARCH_14, CLOCKS_GO_BACK - step * (rows // 2)])
    paused_at, pause = (
        (random.randrange(3, 6), step * random.choice([3, 7])) if random.random() < 0.4 else (0, 0)
    )
    return Truth([start + step * n + pause * (n >= paused_at) for n in range(rows)], watts, step)


def local(unix):
    return datetime.fromtimestamp(unix, ZoneInfo("Europe/Madrid"))


CLOCKS = {
    "unix": lambda unix: str(unix),
    "unix ms": lambda unix: str(unix * 1000),
    "iso": lambda unix: datetime.fromtimestamp(unix, UTC).isoformat(),
    "local": lambda unix: f"{local(unix):%Y-%m-%d %H:%M:%S}",
    "dotted": lambda unix: f"{local(unix):%d.%m.%Y %H:%M:%S}",
    "american": lambda unix: f"{local(unix):%m/%d/%Y %I:%M:%S %p}",
    "ctime": lambda unix: local(unix).ctime(),
}


def workbook(**sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    space = "http://schemas.openxmlformats.org"
    relations = f"{space}/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="{it}" sheetId="{n}" r:id="r{n}"/>' for n, it in enumerate(sheets, 1))
    links = "".join(
        f'<Relationship Id="r{n}" Type="{relations}/worksheet" Target="worksheets/sheet{n}.xml"/>'
        for n in range(1, len(sheets) + 1)
    )
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        main = f'<Relationship Id="r0" Type="{relations}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{relations}"><sheets>{listed}</sheets></workbook>'
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for n, rows in enumerate(sheets.values(), 1):
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/worksheets/sheet{n}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            )
    return packed.getvalue()


def saved(random, header, rows, joules, *, upper=None, **options):
    """The table as someone's tools would leave it."""
    if random.random() < 0.15:
        rows = rows[::-1]
    above = [upper] if upper else random.choice([[], [], [["Power test"], []]])
    footer = random.choice([None, None, "statistics", "prose"])
    below = []
    if footer == "statistics":
        below = [[label, *rows[0][1:]] for label in ("Average", "Minimum", "Maximum")]
    elif footer == "prose":
        below = [[], ["Summary:"], *([f"Channel {n} (Joules) = {n}.5"] for n in range(12))]
    table = [*above, header, *rows, *below]
    if not upper and random.random() < 0.1:
        table, options = [*rows, *below], options | {"columns": header}
    options["timezone"] = "Europe/Madrid"
    if random.random() < 0.12:
        return Written(workbook(log=table), joules, options, "log.xlsx")
    separator, mark = random.choice([",.", ",.", ";,", ";.", "\t.", "|."])
    ending = random.choice(["\n", "\r\n"])
    lines = [
        separator.join(it if isinstance(it, str) else str(it).replace(".", mark) for it in row)
        for row in table
    ]
    encoding = random.choice([None, None, None, "utf-16", "cp1252"])
    content = "".join(line + ending for line in lines).encode(
        encoding or random.choice(["utf-8", "utf-8-sig"])
    )
    options["encoding"] = encoding
    if random.random() < 0.1:
        return Written(gzip.compress(content), joules, options, "log.csv.gz")
    return Written(content, joules, options)


def stamped(random, truth):
    clock = CLOCKS[random.choice(list(CLOCKS))]
    return [(clock(end), watts) for end, watts in zip(truth.ends, truth.watts, strict=True)]


def watts(random, truth):
    name, cell = random.choice(
        [
            ("power_w", lambda it: it),
            ("Power (mW)", lambda it: round(it * 1000)),
            ("node01 power", lambda it: f"{it} W" if it < 200 else f"{it / 1000:.5f} kW"),
        ]
    )
    rows = [[time, cell(it), 10**9 + round(it * 7919) % 997] for time, it in stamped(random, truth)]
    return saved(random, ["time", name, "cycles"], rows, truth.joules)


def joules_per_row(random, truth):
    name, per_joule = random.choice([("energy_j", 1), ("Energy [mJ]", 1000), ("pkg (2^-32 J)", 2**32)])
    rows = [[time, round(it * truth.step * per_joule, 2)] for time, it in stamped(random, truth)]
    return saved(random, ["timestamp", name], rows, truth.joules)


def running_total(random, truth):
    """The machine idles at 15 W while the logger pauses, which is never long enough to hide a wrap."""
    if truth.step >= 60:
        truth = replace(truth, ends=[truth.ends[0] + n * truth.step for n in range(len(truth.ends))])
    steps = [after - before for before, after in zip(truth.ends, truth.ends[1:], strict=False)]
    gains = [
        it * truth.step + 15 * (step - truth.step) for it, step in zip(truth.watts[1:], steps, strict=True)
    ]
    totals = [round(it * 1e6) for it in accumulate(gains, initial=random.randrange(260_000))]
    name, cell = random.choice(
        [
            ("energy_uj", lambda it: it % RAPL_RANGE_UJ),
            ("PACKAGE_ENERGY (J)", lambda it: it % (2**18 * 10**6) / 1e6),
            ("Energy (kWh)", lambda it: round(it / 3.6e12, 10)),
        ]
    )
    header, rows = (
        ["time", name],
        [[time, cell(it)] for (time, _), it in zip(stamped(random, truth), totals, strict=True)],
    )
    return saved(random, header, rows, sum(gains))


def energy_beside_power(random, truth):
    clock, cell = random.choice(
        [("Timestamp", lambda n: n + 1), ("time", lambda n: (n + 1) * truth.step * 1000)]
    )
    rows = [[cell(n), it, round(it * truth.step, 2)] for n, it in enumerate(truth.watts)]
    return saved(random, [clock, "Power[W]", "Energy[J]"], rows, truth.joules)


def benchmarks(random, truth):
    """Each is shorter than the time to the next, and is stamped at its start or its end."""
    clock, at_start = CLOCKS["iso"], random.random() < 0.5
    rows, joules, time, own = [], 0, truth.ends[0], Random(random.random())
    for n, it in enumerate(truth.watts[:12]):
        seconds = own.randrange(5, 200)
        rows.append([clock(time if at_start else time + seconds), f"app{n}", seconds, round(it * seconds, 2)])
        joules, time = joules + it * seconds, time + seconds + own.choice([0, 0, 30])
    return saved(random, ["timestamp", "benchmark", "duration_s", "energy_j"], rows, joules)


def devices(random, truth):
    key, labels = random.choice(
        [("index", [0, 1]), ("device", ["left", "right"]), ("name", ["gpu0", "gpu1"])]
    )
    late = random.choice([0, 3])
    rows = [
        [round(end * 1000) + late * n, label, round(it * share, 4), 50]
        for end, it in zip(truth.ends, truth.watts, strict=True)
        for n, (label, share) in enumerate(zip(labels, (0.75, 0.25), strict=True))
    ]
    if random.random() < 0.3:
        rows.sort(key=lambda row: row[1])
    return saved(random, ["timestamp", key, "power.draw [W]", "utilization.gpu [%]"], rows, truth.joules)


def hosts_or_sockets(random, truth):
    key, labels = random.choice([("host", ["a", "b"]), ("socket", [0, 1]), ("socket", ["S0", "S1"])])
    rows = [
        [time, label, round(it * share, 4)]
        for time, it in stamped(random, truth)
        for label, share in zip(labels, (0.75, 0.25), strict=True)
    ]
    return saved(random, ["time", key, "pkg_w"], rows, truth.joules)


def long_format(random, truth):
    rows = [
        [time, *pair]
        for time, it in stamped(random, truth)
        for pair in (("instructions", 10**9 + round(it * 7919) % 997), ("power_w", it))
    ]
    return saved(random, ["time", random.choice(["event", "metric", "name"]), "value"], rows, truth.joules)


def first_core(random, truth):
    others = random.choice([0, "", None])
    rows = [
        [time, cpu, 1000 + cpu, it if others is None or not cpu else others]
        for time, it in stamped(random, truth)
        for cpu in range(3)
    ]
    return saved(random, ["time", "cpu", "instructions", "Power PKG [W]"], rows, truth.joules)


def two_headers(random, truth):
    upper = [
        "System",
        "System",
        "System",
        "Proc Energy (Joules)",
        random.choice(["", "Proc Energy (Joules)"]),
    ]
    rows = [
        [time, 1.5, *(round(it * truth.step * share, 4) for share in (1, 0.75, 0.25))]
        for time, it in stamped(random, truth)
    ]
    return saved(
        random, ["Time", "IPC", "Proc Energy (Joules)", "SKT0", "SKT1"], rows, truth.joules, upper=upper
    )


def lines(truth, line, above=""):
    text = above + "".join(line(end, it) + "\n" for end, it in zip(truth.ends, truth.watts, strict=True))
    return Written(text.encode(), truth.joules, {"timezone": "Europe/Madrid"}, "log.txt")


def comma_in_stamp(random, truth):
    form = random.choice(["%Y-%m-%dT%H:%M:%S,000000000%z", "%Y-%m-%d %H:%M:%S,250"])
    return lines(truth, lambda end, it: f"{local(end):{form}},{it}", "time,power_w\n")


def ptdaemon(random, truth):
    rest = "Volts,230.1,Amps,0.9,PF,0.98,Mark,run_1" + random.choice(["", ",Ch1,Watts,1.0,Volts,2.0"])
    return lines(truth, lambda end, it: f"Time,{local(end):%m-%d-%Y %H:%M:%S}.612,Watts,{it:f},{rest}")


def looped_command(random, truth):
    block = (
        "\n    Instantaneous power reading:   {1} Watts\n    Minimum during sampling period:  10 Watts\n"
        "    Average power reading over sample period:  99 Watts\n{2}    Power reading state is: activated\n"
    )
    before, within = random.choice([("{0}", ""), ("", "    IPMI timestamp:        {0}\n")])
    form = before + block.replace("{2}", within)
    return lines(truth, lambda end, it: form.format(local(end).ctime(), it))


def likwid(random, truth):
    gap, bar, colon = random.choice([(" ", "|", ": "), (",", ",", ",")])
    names = ["GID", "MetricsCount", "CpuCount", "Total runtime [s]", "CPI", "Energy [J]", "Power [W]"]

    def line(end, it):
        cells = [1, 3, 2, end - truth.ends[0] + truth.step, 0.5, 0.9, round(it * truth.step, 2), 0, it, 0]
        return gap.join(map(str, cells))

    return lines(truth, line, f"CPU name:\tExample\n# HWThreads{colon}0{bar}1\n# {bar.join(names)}\n")


def prometheus(random, truth):
    key = random.choice(["instance", "gpu"])
    result = [
        {
            "metric": {"__name__": "power_watts", "instance": "n1:9100"} | {key: label},
            "values": [[end, str(it * share)] for end, it in zip(truth.ends, truth.watts, strict=True)],
        }
        for label, share in (("0", 0.75), ("1", 0.25))
    ]
    answer = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    return Written(
        json.dumps(answer, indent=random.choice([None, 2])).encode(), truth.joules, name="query.json"
    )


LAYOUTS = [
    watts,
    joules_per_row,
    running_total,
    energy_beside_power,
    benchmarks,
    devices,
    hosts_or_sockets,
    long_format,
    first_core,
    two_headers,
    comma_in_stamp,
    ptdaemon,
    looped_command,
    likwid,
    prometheus,
]
