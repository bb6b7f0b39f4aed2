# SPDX-License-Identifier: MIT OR Apache-2.0
"""fclab's reports as objects. Each has the whole of its JSON in `raw`."""

from dataclasses import dataclass, field

from ._command import Json


def _signed(register: str) -> int:
    return int.from_bytes(int(register, 16).to_bytes(8, "big"), "big", signed=True)


@dataclass(frozen=True)
class _Report:
    raw: Json = field(repr=False, compare=False)


@dataclass(frozen=True)
class Place(_Report):
    """A line of source. Code without debug information has None for both."""

    file: str | None
    line: int | None


def place(raw: Json) -> Place:
    return Place(raw, raw["file"], raw["line"])


@dataclass(frozen=True)
class KernelEvent(_Report):
    """A warning of the kernel's, or a process that it has killed."""

    kind: str
    lines: list[str]
    source: Place | None

    def __str__(self) -> str:
        where = f" ({self.source.file}:{self.source.line})" if self.source else ""
        return f"{self.kind}: " + "\n".join(self.lines) + where


def kernel_events(raw: Json) -> list[KernelEvent]:
    return [
        KernelEvent(it, it["kind"], it["lines"], it["source"] and place(it["source"]))
        for it in raw["kernel_events"]
    ]


@dataclass(frozen=True)
class Result(_Report):
    """A command that has ended. `returncode` is as in a shell: 128+N after signal N."""

    returncode: int
    stdout: str
    stderr: str
    kernel_events: list[KernelEvent]


@dataclass(frozen=True)
class Logs(_Report):
    """What a VM has said so far. `reason` is why it has crashed, if it has."""

    reason: str | None
    output: str | None
    console: str
    kernel_events: list[KernelEvent]


def logs(raw: Json) -> Logs:
    return Logs(raw, raw["reason"], raw["output"], raw["console"], kernel_events(raw))


@dataclass(frozen=True)
class Fastcall(_Report):
    """An entry of a process's fastcall table."""

    index: int
    name: str
    provider: str


@dataclass(frozen=True)
class Mapping(_Report):
    """A part of a process's fastcall space."""

    start: int
    size: int
    role: str | None


@dataclass(frozen=True)
class Process(_Report):
    pid: int
    comm: str
    fastcalls: list[Fastcall]
    mappings: list[Mapping]


@dataclass(frozen=True)
class Inspection(_Report):
    """The processes that have fastcalls. It is `partial` if the guest's memory is damaged."""

    processes: list[Process]
    partial: bool


def _process(raw: Json) -> Process:
    fastcalls = [Fastcall(it, it["index"], it["name"], it["provider"]) for it in raw["fastcalls"]]
    mappings = [
        Mapping(it, int(it["start"], 16), it["size_bytes"], it["role"]) for it in raw["mappings"]
    ]
    return Process(raw, raw["pid"], raw["comm"], fastcalls, mappings)


def inspection(raw: Json) -> Inspection:
    return Inspection(raw, [_process(it) for it in raw["processes"]], raw["partial"])


@dataclass(frozen=True)
class Violation(_Report):
    rule: str
    pid: int
    address: int
    detail: str


@dataclass(frozen=True)
class Audit(_Report):
    """`verdict` is `passed`, `violated`, `incomplete` or `nothing-to-check`."""

    verdict: str
    violations: list[Violation]

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"


def audit(raw: Json) -> Audit:
    violations = [
        Violation(it, it["rule"], it["pid"], int(it["address"], 16), it["detail"])
        for rule in raw["rules"]
        for it in rule["violations"]
    ]
    return Audit(raw, raw["verdict"], violations)


@dataclass(frozen=True)
class Call(_Report):
    """A traced call. Its arguments and its result are signed, so that -EINVAL is -22."""

    pid: int
    cpu: int
    index: int
    name: str | None
    provider: str | None
    args: list[int]
    result: int | None
    exception: int | None


def call(raw: Json) -> Call:
    who = raw["pid"], raw["cpu"], raw["index"], raw["name"], raw["provider"]
    result = None if raw["result"] is None else _signed(raw["result"])
    return Call(raw, *who, [_signed(it) for it in raw["args"]], result, raw["exception"])


@dataclass(frozen=True)
class Injection(_Report):
    """A fault, and what became of it. `acceptable` is None if it was not delivered."""

    fault: str
    outcome: str
    acceptable: bool | None
    evidence: list[str]
    replay: str


def injections(raw: Json) -> list[Injection]:
    return [
        Injection(it, it["fault"], it["outcome"], it["acceptable"], it["evidence"], it["replay"])
        for it in raw["injections"]
    ]


@dataclass(frozen=True)
class Finding(_Report):
    """A bug that `check`, `race` or `fuzz` has found."""

    kind: str
    fastcall: str
    message: str
    places: list[Place]
    replay: str


def _finding(raw: Json) -> Finding:
    places = [place(it) for it in raw["places"]]
    return Finding(raw, raw["kind"], raw["fastcall"], raw["message"], places, raw["replay"])


def findings(raw: Json) -> list[Finding]:
    return [_finding(it) for it in raw["findings"]]
