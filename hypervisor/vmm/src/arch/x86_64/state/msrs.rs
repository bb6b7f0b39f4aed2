// SPDX-License-Identifier: MIT OR Apache-2.0

//! A vCPU's MSRs.

use kvm_bindings::{KVM_MAX_MSR_ENTRIES, Msrs, kvm_msr_entry};
use kvm_ioctls::{Kvm, VcpuFd};

use crate::{KvmError, SnapshotError};

pub const TSC: u32 = 0x10;
const TSC_DEADLINE: u32 = 0x6e0;
/// KVM lists these, some of which count time, though the guest is offered no Hyper-V.
const HYPER_V: std::ops::Range<u32> = 0x4000_0000..0x4000_1000;

/// An index and a value.
pub type Msr = (u32, u64);

/// Those that may be part of a vCPU's state. The TSC is one of the machine's clocks.
pub fn list(kvm: &Kvm) -> Result<Vec<u32>, KvmError> {
    let listed = kvm.get_msr_index_list().map_err(KvmError::of("KVM_GET_MSR_INDEX_LIST"))?;
    // KVM keeps the MTRRs, but does not list them.
    let mtrrs = (0x200..=0x20f).chain([0x250, 0x258, 0x259]).chain(0x268..=0x26f).chain([0x2ff]);
    let all = listed.as_slice().iter().copied().chain(mtrrs);
    Ok(all.filter(|index| *index != TSC && !HYPER_V.contains(index)).collect())
}

fn table(msrs: impl Iterator<Item = Msr>) -> Msrs {
    let entry = |(index, data)| kvm_msr_entry { index, data, reserved: 0 };
    // KVM takes one less than the limit.
    let entries: Vec<_> = msrs.map(entry).take(KVM_MAX_MSR_ENTRIES - 1).collect();
    Msrs::from_entries(&entries).expect("they are within the limit")
}

/// Leaves out those that this vCPU lacks.
pub fn get(fd: &VcpuFd, mut indices: &[u32]) -> Result<Vec<Msr>, KvmError> {
    let mut found = Vec::new();
    while !indices.is_empty() {
        let mut table = table(indices.iter().map(|&index| (index, 0)));
        // KVM stops at the first that it refuses.
        let count = fd.get_msrs(&mut table).map_err(KvmError::of("KVM_GET_MSRS"))?;
        found.extend(table.as_slice()[..count].iter().map(|entry| (entry.index, entry.data)));
        indices = &indices[count.max(1)..];
    }
    Ok(found)
}

pub fn set(fd: &VcpuFd, mut msrs: &[Msr]) -> Result<(), SnapshotError> {
    while let Some((first, _)) = msrs.first() {
        match fd.set_msrs(&table(msrs.iter().copied())).map_err(KvmError::of("KVM_SET_MSRS"))? {
            0 => return Err(SnapshotError::OtherCpu(format!("MSR {first:#x}"))),
            count => msrs = &msrs[count..],
        }
    }
    Ok(())
}

/// Sets only those that differ. Some writes are slow, and KVM refuses some even of the old value.
pub fn restore(fd: &VcpuFd, saved: &[Msr], tsc: u64) -> Result<(), SnapshotError> {
    let now = get(fd, &saved.iter().map(|&(index, _)| index).collect::<Vec<_>>())?;
    let mut now = now.into_iter().peekable();
    let to_set = saved.iter().filter_map(|&(index, value)| {
        let current = now.next_if(|&(other, _)| other == index).map_or(0, |(_, value)| value);
        match (index, value) {
            // It reads as 0 once it has expired, though its interrupt may be yet to come. One
            // too many does no harm.
            (TSC_DEADLINE, 0) => Some((index, tsc)),
            _ => (index == TSC_DEADLINE || value != current).then_some((index, value)),
        }
    });
    set(fd, &to_set.collect::<Vec<_>>())
}
