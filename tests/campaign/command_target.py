"""A target that runs each workload as a plain command, for testing the engine apart from what it measures."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from collector.campaign import PreparedTarget, Target
from collector.execution.supervise import supervise
from collector.execution.workload import judge


class CommandTarget(Target):
    suite_layer = "simulated"
    shuffled = False

    build: str = "first"

    def prepare(self, cases, *, offline):
        return PreparedCommands(self.build)


@dataclass(frozen=True)
class PreparedCommands(PreparedTarget):
    build: str

    def identity(self, case, variant):
        return self.build

    def choices(self, case, variant):
        return []

    def execute(self, attempt):
        (workload,), run = attempt.case.workloads, attempt.run
        with attempt.dataset.write(run) as writer, tempfile.TemporaryDirectory() as folder:
            for name, content in workload.files.items():
                Path(folder, name).write_bytes(content)
            place = {"log": writer.log_path, "cwd": Path(folder), "env": os.environ | workload.env}
            for command in workload.setup:
                assert supervise(command, **place).status == 0, writer.log_path.read_text()
            stdin = workload.stdin and Path(folder, workload.stdin)
            ending = supervise(workload.argv, **place, stdin=stdin, **vars(attempt.limits))
            verdict = judge(workload, writer.log_path.read_text(errors="replace").splitlines(), ending.status)
            run.verified, run.details = verdict.verified, verdict.figures
            if cause := ending.overrun or verdict.cause:
                writer.fail(cause)
            else:
                writer.commit()
        return run
