# SPDX-License-Identifier: MIT OR Apache-2.0
"""The package's objects, from real guests."""

import os
import subprocess
import sys
import time

import pytest

import fclab


def test_a_vm_from_start_to_stop(provider, tmp_path):
    with fclab.Guest(module=provider).start() as vm:
        script = ["sh", "-c", 'cat; echo "$A" >&2; exit 123']
        result = vm.run(script, input=b"in\xff", env={"A": "-a b"}, check=False)
        assert (result.returncode, result.stdout, result.stderr) == (123, "in\\xff", "-a b\n")
        with pytest.raises(fclab.CommandError, match="exit status 127"):
            vm.run("no-such-program")
        with pytest.raises(fclab.GuestError) as late:
            vm.run("sleep 999", timeout=0.5)
        assert late.value.outcome == "timed-out"

        with vm.trace(name="add") as calls:
            vm.run(provider / "test")
        assert [(it.args[0], it.result) for it in calls] == [(2, 2), (40, 42), (101, -34)]
        with pytest.raises(fclab.Error, match="--when"), vm.trace(when="nonsense"):
            pass

        assert vm.audit().verdict == "nothing-to-check"
        assert vm.spawn([provider / "test", "hold"]).stdout.readline() == "holding\n"
        [process] = vm.inspect().processes
        assert [(it.provider, it.name) for it in process.fastcalls] == [("counter", "add")]
        assert [it.size for it in process.mappings if it.role == "shared-ro"] == [4096]
        assert vm.audit().passed
        with pytest.raises(fclab.Error, match="in use"):
            vm.reload()

        [event] = vm.run([provider / "test", "fault"], check=False).kernel_events
        assert (event.kind, event.source.line) == ("fastcall-fault", 16)
        assert vm.logs().kernel_events == [event]
        vm.dump(tmp_path / "core")
        assert (tmp_path / "core").stat().st_size > 512 << 20
    with pytest.raises(fclab.Error, match="no VM is called"):
        vm.run("true")


def test_findings_and_injections(provider):
    guest = fclab.Guest(module=provider)
    stray, finding = guest.check([provider / "test", "fault"])
    assert stray.kind == "out-of-bounds"
    assert (finding.kind, finding.fastcall, finding.places[0].line) == ("fault", "counter/add", 16)
    [injection] = guest.inject(provider / "test", fault="exception,vector=13")
    assert (injection.outcome, injection.acceptable) == ("process-killed", True)


def test_a_refusal_has_fclabs_message(monkeypatch):
    for attempt in (fclab.Guest(cpu=1).start, fclab.Guest(cpu=1).inject):
        with pytest.raises(fclab.Error, match="--cpus"):
            attempt()
    monkeypatch.setenv("FCLAB", "/absent")
    with pytest.raises(fclab.Error, match="set FCLAB"):
        fclab.Guest().start()


def test_a_vm_does_not_outlive_a_killed_script():
    script = "import fclab, os; vm = fclab.Guest(name='orphan').start(); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    deadline = time.monotonic() + 300
    while b"orphan" in subprocess.check_output([os.environ.get("FCLAB", "fclab"), "ls"]):
        assert time.monotonic() < deadline
        time.sleep(0.1)
