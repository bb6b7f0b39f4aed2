# SPDX-License-Identifier: MIT OR Apache-2.0
"""A running VM."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

from . import _results
from ._command import Command, Error, Value, Word, argv, output, report, text, trailing
from ._results import Audit, Call, Inspection, Logs, Result


class CommandError(Error):
    """A guest's command has ended with a status other than 0."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"exit status {result.returncode}\n{result.stdout}{result.stderr}")
        self.result = result


class GuestError(Error):
    """A command has not come to its end. `outcome` is such as `guest-crashed` or `timed-out`."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


class VM:
    """Comes from `Guest.start()`. As a context manager, it stops the VM at the end."""

    def __init__(self, words: Sequence[str]) -> None:
        # The VM ends when this pipe closes, which it does however this process ends.
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb")
        with os.fdopen(theirs, "rb") as stdin:
            done = subprocess.run(words, stdin=stdin, capture_output=True)
        self.name = text(done.stdout).strip()
        """What `fclab gdb` and the other commands call it."""
        self.audits: list[Audit] = []
        """Every result of `audit()` so far."""
        self._spawned: list[subprocess.Popen[str]] = []
        if done.returncode != 0:
            self.stop()
            raise Error(text(done.stderr).strip())

    def __enter__(self) -> "VM":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Ends the VM and its commands, unless it has ended."""
        if self.name and not self._lifeline.closed:
            subprocess.run(argv("stop", self.name), capture_output=True)
        self._lifeline.close()
        while self._spawned:
            with self._spawned.pop() as process:
                process.kill()

    def run(
        self, command: Command, *, input: str | bytes = b"", check: bool = True, **options: Value
    ) -> Result:
        """`fclab exec`, which takes `timeout=`, `env=` and `user=`.

        Raises CommandError if the command fails, unless `check` is False.
        """
        data = input.encode() if isinstance(input, str) else input
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "result.json")
            words = argv("exec", self.name, *trailing(command), result=file, **options)
            done = subprocess.run(words, input=data, capture_output=True)
            if not file.exists():
                raise Error(text(done.stderr).strip())
            record = json.loads(file.read_bytes())
        stdout, stderr = text(done.stdout), text(done.stderr)
        if record["reason"] is not None:
            raise GuestError(record["outcome"], stdout + stderr)
        result = Result(record, done.returncode, stdout, stderr, _results.kernel_events(record))
        if check and result.returncode != 0:
            raise CommandError(result)
        return result

    def spawn(self, command: Command, **options: Value) -> "subprocess.Popen[str]":
        """Starts a command with pipes for its stdin and stdout, and returns at once."""
        words = argv("exec", self.name, *trailing(command), **options)
        process = subprocess.Popen(
            words, stdin=PIPE, stdout=PIPE, bufsize=1, encoding="utf-8", errors="backslashreplace"
        )
        self._spawned.append(process)
        return process

    def inspect(self, **options: Value) -> Inspection:
        """`fclab inspect`"""
        return _results.inspection(report(argv("inspect", self.name, json=True, **options)))

    def audit(self, **options: Value) -> Audit:
        """`fclab audit`. Only processes that are still running have anything to check."""
        self.audits.append(_results.audit(report(argv("audit", self.name, json=True, **options))))
        return self.audits[-1]

    def logs(self) -> Logs:
        """`fclab logs`: the console, the kernel's events, and the output of the VM's command."""
        return _results.logs(report(argv("logs", self.name, json=True)))

    def reload(self) -> list[str]:
        """`fclab reload`. Gives the modules' names."""
        return list(report(argv("reload", self.name, json=True))["modules"])

    def dump(self, file: Word) -> None:
        """`fclab dump`"""
        output(argv("dump", self.name, "--", file))

    def snapshot(self, file: Word) -> None:
        """`fclab snapshot`"""
        output(argv("snapshot", self.name, "--", file))

    @contextmanager
    def trace(self, **options: Value) -> Iterator[list[Call]]:
        """`fclab trace --attach`, during a `with` block. The list is filled when the block ends."""
        calls: list[Call] = []
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "calls.jsonl")
            words = argv("trace", attach=self.name, json=True, output=file, **options)
            with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=PIPE) as tracer:
                assert tracer.stderr is not None
                said = b""
                try:
                    for line in tracer.stderr:
                        if line.startswith(b"fclab: tracing "):
                            break
                        said += line
                    else:
                        raise Error(text(said).strip())
                    yield calls
                finally:
                    tracer.send_signal(signal.SIGINT)
                    said += tracer.stderr.read()
            if tracer.returncode != 0:
                raise Error(text(said).strip())
            calls.extend(_results.call(json.loads(it)) for it in file.read_bytes().splitlines())
