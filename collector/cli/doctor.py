from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collector.cli._flags import JsonOption
from collector.cli._output import remark, show

if TYPE_CHECKING:
    from collector.findings import Finding


def command(
    host: Annotated[
        list[str] | None, typer.Option(help="An SSH host or a range such as node[01-40]; may be repeated.")
    ] = None,
    sniper: Annotated[Path | None, typer.Option(metavar="ROOT", help="Check this simulator instead.")] = None,
    image: Annotated[str | None, typer.Option(help="The Docker image that the simulator runs in.")] = None,
    events: Annotated[list[str] | None, typer.Option(help="Check that these events count, A,B.")] = None,
    sensor: Annotated[
        list[str] | None, typer.Option(help="Check this power sensor; may be repeated.")
    ] = None,
    sudo: Annotated[bool, typer.Option("--sudo", help="Check what root can measure.")] = False,
    hosts_file: Annotated[Path | None, typer.Option(help="Each host's sensors and settings.")] = None,
    measure_lag: Annotated[
        bool, typer.Option("--measure-lag", help="Load every CPU in steps, to time slow sensors.")
    ] = False,
    lag_step: Annotated[str, typer.Option(help="The length of each of those seven steps.")] = "10s",
    as_json: JsonOption = False,
) -> None:
    """Say what can be measured, and how to fix what cannot. Changes nothing."""
    from collector.errors import InputError

    if image and not sniper:
        raise InputError("--image is for a simulator. Name its folder with --sniper.")
    reports: dict[str, list[Finding]] = {}
    if host or not sniper:
        from collector.live.doctor import diagnose_hosts
        from collector.live.hosts import hosts_from_options

        hosts = hosts_from_options(host, hosts_file, sudo=sudo, sensors=sensor)
        if measure_lag:
            remark(f"Loading every CPU in seven steps of {lag_step}.")
        reports |= diagnose_hosts(hosts, events or (), lag_step if measure_lag else None)
    if sniper:
        from collector.sim import diagnose

        reports[str(sniper)] = diagnose(sniper, image=image)

    findings = [{"target": target} | asdict(each) for target, report in reports.items() for each in report]
    is_well = all(finding["level"] != "problem" for finding in findings)
    text = "\n\n".join("\n".join([target, *map(_lines, report)]) for target, report in reports.items())
    show({"ok": is_well, "findings": findings}, text, as_json=as_json)
    raise typer.Exit(0 if is_well else 1)


def _lines(finding: "Finding") -> str:
    heading = f"  {finding.level:<8} {finding.topic:<10} "
    fix = f"\n{' ' * len(heading)}-> {finding.fix}" if finding.fix else ""
    return heading + finding.found + fix
