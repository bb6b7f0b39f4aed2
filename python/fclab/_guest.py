# SPDX-License-Identifier: MIT OR Apache-2.0
"""A kind of guest, and the tools that start one of their own."""

import json
import subprocess
import tempfile
from pathlib import Path

from . import _results
from ._command import Command, Error, Value, argv, report, text, trailing
from ._results import Finding, Injection
from ._vm import VM


class Guest:
    """The guest options of the command line, with `_` for `-`.

    A list repeats an option, a dict gives K=V pairs, and True is an option without a value:

        Guest(module=["a", "b"], append="pti=on", cpus=4, cold=True)

    The methods take more options in the same way.
    """

    def __init__(self, **options: Value) -> None:
        self.options = options

    def start(self, command: Command | None = None, **options: Value) -> VM:
        """`fclab run --detach`. The VM ends with `command`, `VM.stop()` or this process."""
        settings = {"on_crash": "pause", **self.options, **options}
        return VM(argv("run", *trailing(command), detach=True, stop_on_eof=True, **settings))

    def check(self, command: Command, **options: Value) -> list[Finding]:
        """`fclab check`"""
        return self._search("check", command, options)

    def race(self, command: Command, **options: Value) -> list[Finding]:
        """`fclab race`"""
        return self._search("race", command, options)

    def fuzz(self, command: Command, **options: Value) -> list[Finding]:
        """`fclab fuzz`"""
        return self._search("fuzz", command, options)

    def inject(self, command: Command | None = None, **options: Value) -> list[Injection]:
        """`fclab inject`, with `fault=`, `sweep=True` or `campaign=`."""
        # With a single fault, the exit status and stdout are the guest command's.
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "result.json")
            settings = {**self.options, **options, "result": file}
            words = argv("inject", *trailing(command), **settings)
            done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
            document = json.loads(file.read_bytes()) if file.exists() else {}
        if not document.get("complete"):
            raise Error(text(done.stderr).strip())
        return _results.injections(document)

    def _search(self, tool: str, command: Command, options: dict[str, Value]) -> list[Finding]:
        settings = {**self.options, **options, "json": True}
        return _results.findings(report(argv(tool, *trailing(command), **settings)))
