# SPDX-License-Identifier: MIT OR Apache-2.0
"""Gives a test a fresh VM, and fails the test if the guest's kernel comes to harm."""

from collections.abc import Generator, Iterator
from typing import Final

import pytest

from ._command import Error, Value
from ._guest import Guest
from ._vm import VM

_VM = pytest.StashKey[VM]()


def pytest_addoption(parser: pytest.Parser) -> None:
    # mypy would take a literal string in that place for the name of a type.
    paths: Final = "paths"
    parser.addini("fclab_module", help="modules to load in each guest", type=paths)
    parser.addini("fclab_append", help="more kernel arguments for each guest", default="")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "fclab(**options): guest options, as for fclab.Guest")
    config.addinivalue_line(
        "markers", "fclab_allow(*kinds): kinds of kernel event, 'audit' or 'crash' that may happen"
    )


@pytest.fixture
def fclab_guest(request: pytest.FixtureRequest) -> Guest:
    """The guest that the settings and the `fclab` markers describe. The closest marker wins."""
    options: dict[str, Value] = {
        "module": request.config.getini("fclab_module"),
        "append": request.config.getini("fclab_append") or None,
    }
    for marker in reversed(list(request.node.iter_markers("fclab"))):
        if marker.args:
            pytest.fail("name each option, as in fclab(module='counter')", pytrace=False)
        options.update(marker.kwargs)
    return Guest(**options)


@pytest.fixture
def fclab_vm(request: pytest.FixtureRequest, fclab_guest: Guest) -> Iterator[VM]:
    """A fresh VM. A kernel warning, a contained fault, a crash or a failed audit fails the test."""
    try:
        vm = fclab_guest.start()
    except Error as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with vm:
        request.node.stash[_VM] = vm
        yield vm


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The guest is examined here, since pytest counts a fixture's failure as an error."""
    try:
        yield
    except Exception:
        _examine(item)
        raise
    if harm := _examine(item):
        pytest.fail(harm, pytrace=False)


def _examine(item: pytest.Item) -> str:
    """Attaches the console to the test's report, and gives what has gone wrong in the guest."""
    vm = item.stash.get(_VM, None)
    if vm is None:
        return ""
    try:
        logs = vm.logs()
        if logs.reason is None:
            vm.audit()
    except Error as error:
        return f"the guest cannot be examined: {error}"

    found = [(event.kind, str(event)) for event in logs.kernel_events]
    if logs.reason is not None:
        found.append(("crash", f"crash: {logs.reason}"))
    for audit in vm.audits:
        if audit.verdict in ("violated", "incomplete"):
            lines = [f"{it.rule}: process {it.pid}: {it.detail}" for it in audit.violations]
            found.append(("audit", "\n".join([f"audit: {audit.verdict}", *lines])))
    allowed = {kind for marker in item.iter_markers("fclab_allow") for kind in marker.args}
    harm = "\n".join(dict.fromkeys(text for kind, text in found if kind not in allowed))
    item.add_report_section("call", "kernel events", harm)
    item.add_report_section("call", "guest console", logs.console)
    return harm
