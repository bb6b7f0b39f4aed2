# SPDX-License-Identifier: MIT OR Apache-2.0
"""A provider from the template, with some harm on request."""

import os
import subprocess
from pathlib import Path

import pytest

EDITS = {
    "functions.fc.c": [
        ("\tif (amount >", "\tif (amount == 666)\n\t\treturn *(long *)amount;\n\tif (amount >"),
    ],
    "functions.h": [("long *total;", "long *total;\n\tvoid *leak;")],
    "device.c": [
        ("FASTCALL_DECLARE", "static int leak;\nmodule_param(leak, int, 0);\nFASTCALL_DECLARE"),
        ("\tcounter.total =", "\tcounter.leak = leak ? current : NULL;\n\tcounter.total ="),
        ("\tif (cmd !=", '\tWARN(cmd == 1, "asked to warn");\n\tif (cmd !='),
    ],
    "test.c": [
        (
            '\tcheck("add 2"',
            """\tif (argc > 1 && *argv[1] == 'w')
                return !ioctl(device, 1);
            if (argc > 1 && *argv[1] == 'f')
                return fastcall_invoke(nr, fc.index, 666, 0, 0, 0);
            if (argc > 1)
                return puts("holding"), fflush(stdout), getchar() < 0;
            check("add 2\"""",
        ),
    ],
}


@pytest.fixture(scope="session")
def provider(tmp_path_factory):
    folder: Path = tmp_path_factory.mktemp("a b") / "counter"
    subprocess.run([os.environ.get("FCLAB", "fclab"), "provider", "new", folder], check=True)
    for name, edits in EDITS.items():
        text = (folder / name).read_text()
        for old, new in edits:
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (folder / name).write_text(text)
    subprocess.run(["make", "-sC", folder, "CFLAGS=-O2"], check=True)
    return folder
