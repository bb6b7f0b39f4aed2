// SPDX-License-Identifier: MIT OR Apache-2.0

//! The code that is measured, in a file for each suite. `fclab-bench` has the guests and targets.

mod calls;
mod command;
mod control;
mod devices;
mod dispatcher;
mod function;
mod isolation;
mod network;
mod syscall_cost;
mod verified;
mod virtines;
mod vmm;

use fclab_protocol::bench::Task;

use crate::{Meter, Result};

pub fn measure(meter: &mut Meter, task: Task) -> Result {
    match task {
        Task::DescribeSystem => Ok(()),
        Task::Calls { with_fastcalls } => calls::measure(meter, with_fastcalls),
        // SAFETY: the task comes from the fclab that started this worker, which has read the bytes
        // from its kernel.
        Task::Dispatcher(kernel) => unsafe { dispatcher::measure(meter, &kernel) },
        Task::Register => control::register(meter),
        Task::Fork { case, fastcalls } => control::fork(meter, &case, fastcalls),
        Task::Getppid { name } => control::getppid(meter, &name),
        Task::SyscallCost => syscall_cost::measure(meter),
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
        Task::Command { name, setup, argv, iterations } => {
            command::measure(meter, &name, &setup, &argv, iterations)
        }
    }
}
