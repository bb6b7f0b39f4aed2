# SPDX-License-Identifier: MIT OR Apache-2.0
"""Runs in gdb: refuses watchpoints early."""

import gdb

NO_WATCHPOINTS = "@NO_WATCHPOINTS@"


def refuse_watchpoint() -> None:
    """The server would refuse it only once the guest is to run."""
    kinds = (gdb.BP_HARDWARE_WATCHPOINT, gdb.BP_READ_WATCHPOINT, gdb.BP_ACCESS_WATCHPOINT)
    refused = [it for it in gdb.breakpoints() if it.type in kinds]
    for watchpoint in refused:
        watchpoint.delete()
    if refused:
        raise gdb.GdbError(NO_WATCHPOINTS)


class RefuseCommand(gdb.Command):
    """Deletes each hardware watchpoint, and says why."""

    def __init__(self) -> None:
        super().__init__("fclab-refuse-watchpoints", gdb.COMMAND_OBSCURE)

    def invoke(self, argument: str, from_tty: bool) -> None:
        refuse_watchpoint()


RefuseCommand()
for command in ("watch", "rwatch", "awatch"):
    gdb.execute(f"define hookpost-{command}\nfclab-refuse-watchpoints\nend")
