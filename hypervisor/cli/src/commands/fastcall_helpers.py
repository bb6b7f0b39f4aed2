# SPDX-License-Identifier: MIT OR Apache-2.0
"""drgn helpers for fastcall space. `fclab drgn` puts them on drgn's module path."""

from collections.abc import Iterator
from itertools import islice

from drgn import NULL, Object, Program
from drgn.helpers.common.format import escape_ascii_string
from drgn.helpers.linux.list import list_for_each_entry
from drgn.helpers.linux.mm import access_process_vm
from drgn.helpers.linux.pid import for_each_task

__all__ = [
    "fastcall_name",
    "fastcall_read",
    "fastcall_space",
    "find_fastcall",
    "for_each_fastcall",
    "for_each_fastcall_process",
    "for_each_fastcall_region",
    "print_fastcalls",
]

# A damaged list may never lead back to its head.
_REGIONS_MAX = 1 << 15


def fastcall_space(task: Object) -> Object:
    """The task's `struct fastcall_space *`. It is NULL until a fastcall is registered."""
    if not task.mm:
        return NULL(task.prog_, "struct fastcall_space *")
    return task.mm.context.fastcall.read_()


def for_each_fastcall_process(prog: Program) -> Iterator[Object]:
    """A `struct task_struct *` for each process that has a fastcall space of its own."""
    seen: set[int] = set()
    for task in for_each_task(prog):
        space = fastcall_space(task).value_()
        if space and space not in seen:
            seen.add(space)
            yield task


def for_each_fastcall(task: Object) -> Iterator[Object]:
    """Each `struct fastcall *` of the task, by index."""
    if space := fastcall_space(task):
        yield from filter(None, space.slots.read_())


def fastcall_name(fastcall: Object) -> str:
    """PROVIDER/NAME, safe to print."""
    names = fastcall.provider_name.string_() + b"/" + fastcall.name.string_()
    return escape_ascii_string(names, escape_backslash=True)


def find_fastcall(task: Object, which: int | str) -> Object:
    """The task's first `struct fastcall *` with this index, NAME or PROVIDER/NAME, or NULL."""
    for fastcall in for_each_fastcall(task):
        name = fastcall_name(fastcall)
        if which in (fastcall.index.value_(), name, name.rpartition("/")[2]):
            return fastcall
    return NULL(task.prog_, "struct fastcall *")


def for_each_fastcall_region(owner: Object) -> Iterator[Object]:
    """Each `struct fastcall_region *` of a fastcall, or those that a space's fastcalls share."""
    regions = list_for_each_entry("struct fastcall_region", owner.regions.address_of_(), "node")
    return islice(regions, _REGIONS_MAX)


def fastcall_read(task: Object, address: Object | int, size: int) -> bytes:
    """Bytes of the task's fastcall space, through its page tables."""
    start = address.value_() if isinstance(address, Object) else address
    return access_process_vm(task, start, size)


def print_fastcalls(prog: Program) -> None:
    """Lists each process's fastcalls and their regions."""
    for task in for_each_fastcall_process(prog):
        comm = escape_ascii_string(task.comm.string_(), escape_backslash=True)
        print(f"process {task.tgid.value_()} ({comm})")
        for fastcall in for_each_fastcall(task):
            print(f"  {fastcall.index.value_()} {fastcall_name(fastcall)}")
            for region in for_each_fastcall_region(fastcall):
                role = region.role.format_(type_name=False).removeprefix("FASTCALL_ROLE_")
                start, size = region.addr.value_(), region.size.value_()
                print(f"    {start:#x} {size // 1024}K {role.lower().replace('_', '-')}")
