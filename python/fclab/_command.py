# SPDX-License-Identifier: MIT OR Apache-2.0
"""Runs the `fclab` command."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Word = str | os.PathLike[str]
Command = Word | Sequence[Word]
"""A program with its arguments. A string is split into words, but no shell runs it."""
Scalar = Word | int | float
Value = Scalar | Sequence[Scalar] | Mapping[str, str] | None
Json = dict[str, Any]


class Error(Exception):
    """fclab has refused a request, or has failed. The message is fclab's own."""


def argv(name: str, /, *arguments: Word, **options: Value) -> list[str]:
    """`fclab NAME --OPTION=VALUE… ARGUMENTS…`"""
    wanted = os.environ.get("FCLAB") or "fclab"
    program = shutil.which(wanted)
    if program is None:
        raise Error(f"cannot find {wanted}; put fclab on PATH, or set FCLAB to its path")
    flags = (word for key, value in options.items() for word in _option(key, value))
    return [program, name, *flags, *(os.fspath(it) for it in arguments)]


def _option(key: str, value: Value) -> Iterator[str]:
    flag = "--" + key.replace("_", "-")
    if value is True:
        yield flag
    elif isinstance(value, Mapping):
        yield from (f"{flag}={name}={text}" for name, text in value.items())
    elif isinstance(value, Sequence) and not isinstance(value, str):
        yield from (word for item in value for word in _option(key, item))
    elif value is not None and value is not False:
        yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def trailing(command: Command | None) -> list[Word]:
    """A guest's command, as the end of fclab's arguments."""
    if command is None:
        return []
    if isinstance(command, str):
        command = shlex.split(command)
    words = [command] if isinstance(command, os.PathLike) else list(command)
    if not words:
        raise Error("the command is empty; name a program")
    return ["--", *words]


def text(output: bytes) -> str:
    return output.decode(errors="backslashreplace")


def output(words: Sequence[str], statuses: Sequence[int] = (0,)) -> str:
    """The stdout of fclab, which must end with one of `statuses`."""
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode not in statuses:
        raise Error(text(done.stderr).strip() or f"fclab ended with status {done.returncode}")
    return text(done.stdout)


def report(words: Sequence[str]) -> Json:
    """The JSON of a check, whether it has passed or not."""
    document: Json = json.loads(output(words, statuses=(0, 1)))
    return document
