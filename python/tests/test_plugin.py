# SPDX-License-Identifier: MIT OR Apache-2.0
"""Runs a provider's suite with the plugin, and looks at how each test ends."""

import os

# pytester sets another, which has no cache.
HOME = os.path.expanduser("~")
SUITE = """
import pytest

def test_good(fclab_vm):
    fclab_vm.run("./test")
    fclab_vm.run("touch /tmp/was-here")

@pytest.mark.fclab_allow("fastcall-fault")
def test_fresh_and_allowed(fclab_vm):
    fclab_vm.run("test ! -e /tmp/was-here")
    fclab_vm.run("./test fault", check=False)

def test_warning(fclab_vm):
    fclab_vm.run("./test warn")

def test_fault(fclab_vm):
    fclab_vm.run("./test fault", check=False)

@pytest.mark.fclab(append="counter.leak=1")
def test_audit(fclab_vm):
    fclab_vm.spawn("./test hold").stdout.readline()

def test_crash(fclab_vm):
    fclab_vm.run(["sh", "-c", "echo c >/proc/sysrq-trigger"])
"""


def test_harm_to_the_guest_fails_the_test_that_caused_it(pytester, provider, monkeypatch):
    (provider / "pytest.ini").write_text("[pytest]\nfclab_module = .\n")
    (provider / "test_counter.py").write_text(SUITE)
    monkeypatch.chdir(provider)
    monkeypatch.setenv("HOME", HOME)
    run = pytester.inline_run()
    run.assertoutcome(passed=2, failed=4)
    failed = {it.head_line: it for it in run.getfailures() if it.when == "call"}
    for name, cause, on_console in [
        ("test_warning", "warning: asked to warn", "provider_ioctl"),
        ("test_fault", "functions.fc.c:16", "fastcall: killing test"),
        ("test_audit", "no-kernel-pointers", "taints kernel"),
        ("test_crash", "crash: ", "sysrq triggered crash"),
    ]:
        sections = dict(failed[name].sections)
        assert cause in sections["Captured kernel events call"]
        assert on_console in sections["Captured guest console call"]
    assert "asked to warn" in failed["test_warning"].longreprtext
