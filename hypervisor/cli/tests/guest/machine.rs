// SPDX-License-Identifier: MIT OR Apache-2.0

//! The machine that the guest finds is the one that was asked for.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

on_both_engines! {
    cpus_memory_and_features_are_as_asked,
    a_vmlinux_boots,
    #[ignore = "needs 5 GiB"] full_memory_beyond_the_device_hole,
    #[ignore = "slow"] full_the_most_cpus,
}

fn cpus_memory_and_features_are_as_asked(engine: &str) {
    let script = r"nproc; awk '/MemTotal/ { print int($2 / 1024 / 64) * 64 + 64 }' /proc/meminfo
        grep -m1 flags /proc/cpuinfo | grep -ow -e avx -e la57 -e smap -e pku
        taskset -c 2 awk '{ print $39 }' /proc/self/stat
        echo 'Speculative Return Stack Overflow: WARNING: as on real AMD CPUs' >/dev/kmsg
        dmesg | grep -i -e 'cut here' -e 'call trace' -e 'firmware bug' -e fatal -e error -e 'unchecked MSR'; true";
    let options = "--cpus 3 -m 768M --cpu-features -la57,+smap,-pku";
    assert_eq!(run(engine, options).sh(script).finish().expect(0), "3\n768\navx\nsmap\n2\n");
}

/// A file from the cache brings its own providers.
fn a_vmlinux_boots(engine: &str) {
    let vmlinux = KERNEL.with_file_name("vmlinux");
    fclab(&format!("demo --engine {engine} -k")).arg(vmlinux).finish().expect(0);
}

fn full_memory_beyond_the_device_hole(engine: &str) {
    let script = "awk '/MemTotal/ { print int($2 / 1024 / 1024) }' /proc/meminfo
        grep -c '^100000000-.*System RAM' /proc/iomem";
    assert_eq!(run(engine, "-m 4.5g").sh(script).finish().expect(0), "4\n1\n");
}

fn full_the_most_cpus(engine: &str) {
    assert_eq!(run(engine, "--cpus 64 -- nproc").finish().expect(0), "64\n");
}

#[test]
fn a_feature_that_the_engine_lacks_is_refused() {
    for engine in ["emulated-kvm", "qemu"] {
        let output = run(engine, "--cpu-features +vmx -- true").finish();
        output.expect(125);
        assert_contains(&output.stderr(), "vmx");
    }
}

/// No QEMU 8.2 is at hand, so the installed one claims to be it. Further CPUs start with paging off,
/// and so does the switch to five levels.
#[test]
fn ubuntus_qemu_gets_the_way_round_its_nested_paging() {
    let folder = tempfile::tempdir().unwrap();
    let qemu = folder.path().join("qemu");
    let wrapper = r#"#!/bin/sh
        [ "$1" != --version ] || exec echo "QEMU emulator version $VERSION"
        echo "$@" >"$0.arguments"; exec qemu-system-x86_64 "$@""#;
    fs::write(&qemu, wrapper).unwrap();
    fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
    let script = "cd /sys/devices/system/cpu; echo 0 >cpu2/online; echo 1 >cpu2/online
        cat online; grep -m1 -ow la57 /proc/cpuinfo";
    let mut command = run("emulated-kvm", "--cold --cpus 3 --cpu-features +la57");
    command.env("FCLAB_QEMU", &qemu).env("VERSION", "8.2.2 (Debian 1:8.2.2+ds-0ubuntu1.4)");
    assert_eq!(command.sh(script).finish().expect(0), "0-2\nla57\n");
    let arguments = fs::read_to_string(qemu.with_extension("arguments")).unwrap();
    assert_contains(&arguments, "kvm_amd.emulate_unpaged=1");
}

/// QEMU 8 and later would offer FSRM, and warn of `-mon` from 11.1 on.
#[test]
fn qemu_offers_no_fast_strings_and_has_nothing_to_say() {
    let output = run("qemu", "--cpus 1 -- grep -cw -e erms -e fsrm /proc/cpuinfo").finish();
    assert_eq!([output.expect(1), output.stderr()], ["0\n", ""]);
}

/// Linux moves an initramfs that reaches into the firmware's memory, by when the harm is done.
#[test]
fn qemu_keeps_the_initramfs_off_the_acpi_tables() {
    let log = run("qemu", "--cpus 1 -- dmesg").finish().expect(0);
    assert_contains(&log, "RAMDISK: [mem");
    assert!(!log.contains("Move RAMDISK"), "{log}");
}

/// In a guest, whose KVM works.
#[test]
fn set_up_asks_for_qemu_only_without_kvm() {
    let script = r#". "$1"; needs() { find_guest_needs; echo "${guest_needs[*]}" | grep -c qemu; }
        needs; rm /dev/kvm; needs"#;
    let mut command = run("qemu", "--cpus 1 -- bash -c");
    let output = command.args([script, "bash"]).arg(checkout("scripts/lib.sh")).finish();
    assert_eq!(output.expect(0), "0\n1\n");
}
