# SPDX-License-Identifier: MIT OR Apache-2.0
"""Runs in gdb: loads Linux's lx- commands, and fits them to fclab."""

import os
import runpy
import sys

import gdb


class SymbolsCommand(gdb.Command):
    """Does nothing, since fclab loads the symbols of the kernel and its modules by itself."""

    def __init__(self) -> None:
        super().__init__("lx-symbols", gdb.COMMAND_FILES)

    def invoke(self, argument: str, from_tty: bool) -> None:
        gdb.write("fclab has loaded the symbols already; `info sharedlibrary` lists the modules\n")


def load_linux_scripts(script: str) -> None:
    # They lie in the cache, whose files never change.
    sys.dont_write_bytecode = True
    runpy.run_path(script, {"gdb": gdb, "sys": sys})
    utils, cpus = sys.modules["linux.utils"], sys.modules["linux.cpus"]
    # As with QEMU, thread N is CPU N - 1.
    vars(utils)["gdbserver_type"] = utils.GDBSERVER_QEMU
    SymbolsCommand()

    unpatched = cpus.per_cpu
    offset = int(gdb.convenience_variable("kaslr_offset") or 0)

    def per_cpu(pointer: gdb.Value, cpu: int) -> gdb.Value:
        """Undoes the KASLR offset, which gdb adds even to a symbol that is only an offset."""
        address = int(pointer)
        is_moved = (pointer.type.code == gdb.TYPE_CODE_PTR) and 0 <= address - offset < size
        value: gdb.Value = unpatched(
            gdb.Value(address - offset).cast(pointer.type) if is_moved else pointer, cpu
        )
        return value

    size = int(
        gdb.parse_and_eval("(unsigned long)&__per_cpu_end - (unsigned long)&__per_cpu_start")
    )
    vars(cpus)["per_cpu"] = per_cpu


LINK = os.path.join(os.path.dirname(__file__), "vmlinux_gdb.py")
if os.path.exists(LINK):
    try:
        load_linux_scripts(os.readlink(LINK))
    except Exception as error:
        gdb.write(f"fclab: Linux's gdb scripts do not load: {error}\n", gdb.STDERR)
