// SPDX-License-Identifier: MIT OR Apache-2.0

//! Holds the bindings to the kernel's headers, by compiling a C program that compares them.

use std::mem::offset_of;
use std::path::Path;
use std::process::Command;
use std::{format as f, fs};

use fastcall::abi::*;

macro_rules! numbers {
    ($($name:ident),*) => { [$(f!("{} == {}ul", stringify!($name), $name)),*] };
}

macro_rules! strings {
    ($($name:ident),*) => { [$(f!("!__builtin_strcmp({}, {:?})", stringify!($name), $name)),*] };
}

macro_rules! layout {
    ($name:ident { $($field:ident),* }) => {{
        let $name { $($field),* } = $name::default();
        let name = stringify!($name);
        [
            f!("sizeof(struct {name}) == {}", size_of::<$name>()),
            $(f!(
                "__builtin_offsetof(struct {name}, {0}) == {1} && sizeof(((struct {name} *)0)->{0}) == {2}",
                stringify!($field), offset_of!($name, $field), size_of_val(&$field),
            )),*
        ]
    }};
}

#[rustfmt::skip]
fn device_facts() -> Vec<String> {
    [
        &strings!(FASTCALL_GRANT_DIR)[..],
        &numbers!(
            FASTCALL_GRANT_NAME_LEN, FASTCALL_GRANT_READ_ONLY, FASTCALL_GRANT_REGISTER,
            FASTCALL_GRANT_CALL, FASTCALL_DEVICE_INFO, FASTCALL_DEVICE_GRANT, FASTCALL_DEVICE_REVOKE,
            FASTCALL_DEVICE_MAP_REGISTERS, FASTCALL_DEVICE_MAP_MEMORY,
            FASTCALL_KIND_NET, FASTCALL_NET_SLOTS, FASTCALL_NET_SLOT_SIZE, FASTCALL_NET_MIN_FRAME,
            FASTCALL_NET_MAX_FRAME, FASTCALL_NET_BATCH, FASTCALL_NET_FRAGMENTS,
            FASTCALL_NET_DROPS_ETHERTYPE, FASTCALL_NET_DROPS_OFFSET, FASTCALL_NET_SENDER,
            FASTCALL_NET_RECEIVER, FASTCALL_NET_COUNTERS, FASTCALL_NET_NEXT_HOP,
            FASTCALL_GRANT_SEND_ONLY, FASTCALL_GRANT_TERMS,
            FASTCALL_KIND_BLK, FASTCALL_BLK_READ, FASTCALL_BLK_WRITE, FASTCALL_BLK_FLUSH,
            FASTCALL_BLK_COMPLETE, FASTCALL_BLK_SECTOR_SIZE, FASTCALL_BLK_DEPTH,
            FASTCALL_BLK_BUFFER_SIZE,
            FASTCALL_KIND_PMEM, FASTCALL_PMEM_READ, FASTCALL_PMEM_UPDATE, FASTCALL_PMEM_RECORD_SIZE,
            FASTCALL_PMEM_SLOTS, FASTCALL_PMEM_SLOT_SIZE, FASTCALL_PMEM_GRANT_RECORDS,
            FASTCALL_PMEM_MAGIC, FASTCALL_PMEM_VERSION,
            FASTCALL_KIND_WAKE, FASTCALL_WAKE_SLOTS, FASTCALL_WAKE_SLOT_SIZE
        ),
        &layout!(fastcall_pmem_cell { updates, even, reserved, odd }),
        &layout!(fastcall_net_policy {
            source, destination, source_ports, destination_ports, rate, burst, source_mac, next_hop,
            prefix_len, reserved
        }),
        &layout!(fastcall_net_counters { received, dropped }),
        &layout!(fastcall_net_neighbour { address, next_hop, reserved }),
        &layout!(fastcall_grant { name, kind, flags, first, count, net, reserved }),
        &layout!(fastcall_grant_instance { handle, buffer, buffer_size, index, terms }),
        &layout!(fastcall_device_info {
            capacity, memory_phys, memory_size, buffers_offset, queue_size, queue_number,
            doorbell_offset, kind, reserved
        }),
    ]
    .concat()
}

#[test]
fn the_bindings_match_the_headers() {
    let facts = [
        &numbers!(FASTCALL_NR_DEFAULT, FASTCALL_NR_ORIGINAL, FASTCALL_PROBE_INDEX)[..],
        &numbers!(FASTCALL_MAX, FASTCALL_HANDLE_LEN),
        &numbers!(FASTCALL_EXAMPLES_SLOTS, FASTCALL_EXAMPLES_SLOT_SIZE, FASTCALL_EXAMPLES_CS),
        &numbers!(FASTCALL_EXAMPLES_NOOP, FASTCALL_EXAMPLES_STACK, FASTCALL_EXAMPLES_PRIVATE),
        &numbers!(FASTCALL_EXAMPLES_ARRAY, FASTCALL_EXAMPLES_ARRAY_NT),
        &numbers!(FASTCALL_EXAMPLES_WORK, FASTCALL_EXAMPLES_MAX_ROUNDS),
        &numbers!(FASTCALL_TWIN_NR_NOOP, FASTCALL_TWIN_NR_ARRAY, FASTCALL_TWIN_NR_ARRAY_NT),
        &numbers!(FASTCALL_TWIN_NR_WORK, FASTCALL_TEST_DEVICE, FASTCALL_TEST_REGISTER),
        &numbers!(FASTCALL_TEST_LIGHT, FASTCALL_VERIFIED_STAGE_LIGHT),
        &numbers!(FASTCALL_TWIN_NOOP, FASTCALL_TWIN_ARRAY, FASTCALL_TWIN_ARRAY_NT),
        &strings!(FASTCALL_NR_PATH, FASTCALL_EXAMPLES_PATH),
        &strings!(FASTCALL_TWINS_PATH, FASTCALL_TEST_PATH),
        &numbers!(FASTCALL_VERIFIED_VERSION, FASTCALL_VERIFIED_NAME_LEN, FASTCALL_VERIFIED_REGIONS),
        &numbers!(FASTCALL_VERIFIED_PRIVATE, FASTCALL_VERIFIED_SHARED, FASTCALL_VERIFIED_SHARED_RO),
        &numbers!(FASTCALL_VERIFIED_MMIO, FASTCALL_VERIFIED_STAGE, FASTCALL_VERIFIED_CLAIM),
        &strings!(FASTCALL_VERIFIED_PATH, FASTCALL_VERIFIED_SOCKET),
        &layout!(fastcall_verified_region { name, role, offset, size, source, source_size }),
        &layout!(fastcall_verified_stage { name, uid, pid, code, code_size, regions }),
        &layout!(fastcall_verified_view { name, role, addr, size }),
        &layout!(fastcall_verified_claim { index, handle, views }),
        &layout!(fastcall_verified_request { version, name }),
        &layout!(fastcall_verified_reply { error, reason }),
        &layout!(fastcall_twin_copy { from, slot, size }),
        &layout!(fastcall_test_args {
            function,
            constant,
            private_size,
            shared_size,
            shared_ro_size,
            mmio_phys,
            mmio_size,
            flags,
            index,
            handle,
            shared_addr,
            shared_ro_addr
        }),
        &layout!(fastcall_examples_args { fn_addr, fn_len, index, reserved }),
        &layout!(fastcall_examples_array_args { fn_addr, fn_len, shared_addr, index, reserved }),
        &strings!(FASTCALL_EVENTFD_PATH),
        &numbers!(FASTCALL_EVENTFD_MAX, FASTCALL_EVENTFD_MWAIT),
        &numbers!(FASTCALL_EVENTFD_SIGNAL, FASTCALL_EVENTFD_WAIT),
        &layout!(fastcall_eventfd_instance { handle, index, flags }),
        &device_facts(),
    ]
    .concat();
    let bindings = [include_str!("../src/abi.rs"), include_str!("../src/abi/devices.rs")];
    let bindings = bindings.into_iter().flat_map(str::lines);
    for name in bindings.filter_map(|line| line.strip_prefix("pub const ")?.split(':').next()) {
        assert!(facts.iter().any(|fact| fact.contains(name)), "{name} is not checked");
    }

    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("check.c");
    let checks: Vec<_> = facts.iter().map(|fact| f!("_Static_assert({fact}, {fact:?});")).collect();
    fs::write(&source, checks.join("\n")).unwrap();
    let uapi =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../guest-kernel/overlay/include/uapi");
    let compiler = Command::new("gcc")
        .args(["-fsyntax-only", "-include", "linux/fastcall.h"])
        .args(["-include", "fastcall_verified.h", "-I"])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../include"))
        .args(["-include", "linux/fastcall_twins.h", "-include", "linux/fastcall_test.h"])
        .args(["-include", "linux/fastcall_devices.h", "-include", "linux/fastcall_eventfd.h"])
        .args(["-include", "linux/fastcall_examples.h", "-I"])
        .args([uapi, source])
        .output()
        .unwrap();
    assert!(compiler.status.success(), "{}", String::from_utf8_lossy(&compiler.stderr));
}
