# SPDX-License-Identifier: MIT OR Apache-2.0
"""Runs in gdb: keeps the symbols of an arm64 guest's modules and fastcalls up to date."""

import json
import os
import socket

import gdb

FOLDER = os.path.dirname(__file__)
with open(os.path.join(FOLDER, "settings.json")) as settings_file:
    SETTINGS = json.load(settings_file)

connection = socket.socket(socket.AF_UNIX)
connection.connect(SETTINGS["socket"])
answers = connection.makefile()
# By a module's name or the address of fastcall text: what gdb has there.
loaded: dict[str, tuple[str, str]] = {}


def refresh(question: str) -> None:
    connection.sendall(f"{question}\n".encode())
    for entry in json.loads(answers.readline() or "[]"):
        key, wanted = entry["key"], (entry["file"], entry["places"])
        if loaded.get(key) == wanted:
            continue
        if key in loaded:
            gdb.execute(f"with confirm off -- remove-symbol-file {loaded.pop(key)[0]}")
        if entry["file"]:
            gdb.execute(f"with confirm off -- add-symbol-file {' '.join(wanted)}", to_string=True)
            loaded[key] = wanted


def refresh_fastcall(_event: object = None) -> None:
    refresh(str(gdb.selected_thread().num - 1))


class Hook(gdb.Breakpoint):
    """Brings symbols up to date, and with them the user's breakpoints, and lets the guest go on."""

    def __init__(self, address: str, is_for_modules: bool) -> None:
        super().__init__(f"*{address}", internal=True)
        self.is_for_modules = is_for_modules

    def stop(self) -> bool:
        if self.is_for_modules:
            refresh("modules")
        else:
            refresh_fastcall()
        return False


class FastcallsCommand(gdb.Command):
    """`fastcalls off` runs fastcalls at full speed, with no new symbols, until `fastcalls on`."""

    def __init__(self, hooks: list[Hook]) -> None:
        super().__init__("fastcalls", gdb.COMMAND_RUNNING)
        self.hooks = hooks

    def invoke(self, argument: str, from_tty: bool) -> None:
        if argument not in ("on", "off"):
            raise gdb.GdbError("give on or off")
        for hook in self.hooks:
            hook.enabled = argument == "on"


FastcallsCommand([Hook(address, False) for address in SETTINGS["dispatchers"]])
if SETTINGS["module_hook"]:
    Hook(SETTINGS["module_hook"], True)
gdb.events.stop.connect(refresh_fastcall)
refresh("modules")
refresh_fastcall()
