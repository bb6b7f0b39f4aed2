# SPDX-License-Identifier: MIT OR Apache-2.0
"""Starts VMs with fastcall space, runs commands in them, and looks inside from the host.

Each method runs the `fclab` command, and turns its JSON into objects:

    with fclab.Guest(module="counter").start() as vm:
        with vm.trace() as calls:
            vm.run("counter/test")
    assert calls[0].result == 2
"""

from ._command import Command, Error
from ._guest import Guest
from ._results import (
    Audit,
    Call,
    Fastcall,
    Finding,
    Injection,
    Inspection,
    KernelEvent,
    Logs,
    Mapping,
    Place,
    Process,
    Result,
    Violation,
)
from ._vm import VM, CommandError, GuestError

__all__ = [
    "VM",
    "Audit",
    "Call",
    "Command",
    "CommandError",
    "Error",
    "Fastcall",
    "Finding",
    "Guest",
    "GuestError",
    "Injection",
    "Inspection",
    "KernelEvent",
    "Logs",
    "Mapping",
    "Place",
    "Process",
    "Result",
    "Violation",
]
