// SPDX-License-Identifier: MIT OR Apache-2.0

//! Describes the host that results are measured on.

use std::arch::x86_64::__cpuid;
use std::path::Path;
use std::{env, fs};

use fclab_lab::{QemuCpu, doctor};
use fclab_protocol::bench::{Request, Task};
use fclab_results::Host;

use crate::error::Result;
use crate::settings::{Settings, allowed_cpus};
use crate::{git, process, worker};

pub fn describe(settings: &Settings) -> Result<Host> {
    // The worker describes the host in the same way as it does guests.
    let request = Request { task: Task::DescribeSystem, is_counting: false, is_quick: true };
    let system = worker::parse_report(&worker::run_on_host(&request)?.stdout)?.system;
    let has_flag = |flag: &str| system.cpu_flags.iter().any(|it| it == flag);
    let mut host = Host::default();
    (host.cpu, host.cpus) = (system.cpu_model, allowed_cpus()?.len());
    host.nested = has_flag("hypervisor");
    host.hypervisor = host.nested.then(hypervisor);
    host.kvm = fclab_vmm::Host::open().ok().map(|kvm| match kvm.is_pvm() {
        true => "PVM".into(),
        _ if has_flag("vmx") => "VT-x".into(),
        _ if has_flag("svm") => "AMD-V".into(),
        _ => "unknown".into(),
    });
    (host.kernel, host.mitigations) = (system.kernel_release, system.mitigations);
    host.qemu = doctor::qemu_version(settings.vm.arch);
    host.qemu_cpu =
        settings.counts.then(|| QemuCpu::Fixed.model(settings.vm.arch, &settings.vm.cpu_features));
    host.fclab = env!("CARGO_PKG_VERSION").into();
    let named = env::var("FCLAB_COMMIT").ok().filter(|commit| !commit.is_empty());
    host.commit = named.or_else(|| own_commit(&settings.fclab));
    host.date = process::text(process::command("date").args(["-u", "+%FT%TZ"])).unwrap_or_default();
    let words = env::args_os().skip(1).map(|word| word.to_string_lossy().into());
    let words: Vec<_> = ["fclab".into()].into_iter().chain(words).collect();
    host.command = settings.secrets().command_line(&words);
    if let Some(kernel) = &settings.vm.kernel {
        host.notes.insert("guest kernel".into(), kernel.display().to_string());
        host.notes.extend(git::commit(kernel).map(|it| ("guest kernel's commit".into(), it)));
    }
    Ok(host)
}

fn hypervisor() -> String {
    #[allow(unused_unsafe, reason = "older compilers need it")]
    // SAFETY: every x86-64 CPU has CPUID.
    let leaf = unsafe { __cpuid(0x4000_0000) };
    let signature = [leaf.ebx, leaf.ecx, leaf.edx].map(u32::to_le_bytes);
    match String::from_utf8_lossy(signature.as_flattened()).trim_matches(['\0', ' ']) {
        "KVMKVMKVM" => "KVM",
        "Microsoft Hv" => "Hyper-V",
        "TCGTCGTCGTCG" => "QEMU's emulator",
        "VMwareVMware" => "VMware",
        "XenVMMXenVMM" => "Xen",
        other => other,
    }
    .into()
}

/// The commit of the checkout that `fclab` was built in, unless its sources have changed since.
fn own_commit(fclab: &Path) -> Option<String> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let modified = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
    let built = modified(fclab)?;
    let sources = git::run(&top, "ls-files -- Cargo.lock guest-kernel */src/*", &[]).ok()?;
    let is_current = sources.lines().all(|file| modified(&top.join(file)) <= Some(built));
    git::commit(&top).filter(|_| is_current)
}
