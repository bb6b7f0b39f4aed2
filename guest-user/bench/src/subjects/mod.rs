// SPDX-License-Identifier: MIT OR Apache-2.0

//! The code that is measured, in a file for each suite. `fclab-bench` has the guests and targets.

mod calls;
mod command;
mod control;
#[cfg(target_arch = "x86_64")]
mod devices;
#[cfg(target_arch = "x86_64")]
mod dispatcher;
#[cfg(target_arch = "x86_64")]
mod function;
#[cfg(target_arch = "x86_64")]
mod isolation;
#[cfg(target_arch = "x86_64")]
mod network;
mod syscall_cost;
#[cfg(target_arch = "x86_64")]
mod verified;
#[cfg(target_arch = "x86_64")]
mod virtines;
#[cfg(target_arch = "x86_64")]
mod vmm;

use fclab_protocol::bench::Task;

use crate::{Meter, Result};

pub fn measure(meter: &mut Meter, task: Task) -> Result {
    match task {
        Task::DescribeSystem => Ok(()),
        Task::Calls { with_fastcalls } => calls::measure(meter, with_fastcalls),
        Task::Register => control::register(meter),
        Task::Fork { case, fastcalls } => control::fork(meter, &case, fastcalls),
        Task::Getppid { name } => control::getppid(meter, &name),
        Task::SyscallCost => syscall_cost::measure(meter),
        Task::Command { name, setup, argv, iterations } => {
            command::measure(meter, &name, &setup, &argv, iterations)
        }
        #[cfg(target_arch = "x86_64")]
        task => measure_on_x86(meter, task),
        #[cfg(target_arch = "aarch64")]
        _ => Err("this benchmark needs an x86-64 guest".into()),
    }
}

#[cfg(target_arch = "x86_64")]
fn measure_on_x86(meter: &mut Meter, task: Task) -> Result {
    match task {
        // SAFETY: the task comes from the fclab that started this worker, which has read the bytes
        // from its kernel.
        Task::Dispatcher(kernel) => unsafe { dispatcher::measure(meter, &kernel) },
        Task::Net => devices::net::measure(meter),
        Task::Pmem => devices::pmem::measure(meter),
        Task::Block => devices::blk::measure(meter),
        Task::Wake => devices::wake::measure(meter),
        Task::Signal => devices::signal::measure(meter),
        Task::Network => network::measure(meter),
        Task::Verified => verified::measure(meter),
        Task::Isolation { mechanism } => isolation::measure(meter, &mechanism),
        Task::IsolationInContainer { container, is_cold } => {
            isolation::in_container(meter, &container, is_cold)
        }
        // SAFETY: the task comes from the fclab that started this worker, which has verified the
        // function and built the library.
        Task::Function { function, way } => unsafe { function::measure(meter, &function, way) },
        Task::VirtineCalls => virtines::calls(meter),
        Task::VirtineModes => virtines::modes(meter),
        Task::VirtineRatios => virtines::ratios(meter),
        Task::VirtineApps => virtines::apps(meter),
        Task::HttpMilestones => virtines::milestones(meter),
        Task::VmExit => vmm::exits(meter),
        Task::MakeFastcalls { count } => vmm::make_fastcalls(count),
        Task::SpawnHolders { count } => vmm::spawn_holders(count),
        portable => measure(meter, portable),
    }
}
