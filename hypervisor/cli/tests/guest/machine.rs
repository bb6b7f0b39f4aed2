// SPDX-License-Identifier: MIT OR Apache-2.0

//! The machine that the guest finds is the one that was asked for.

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
        dmesg | grep -i -e warning -e 'call trace' -e 'firmware bug' -e fatal -e error -e 'unchecked MSR'; true";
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
