// SPDX-License-Identifier: MIT OR Apache-2.0

//! A running machine.

use std::io;
use std::sync::Arc;

use crate::agent_link::AgentLink;
use crate::debug_port::DebugPort;
use crate::process::Process;
use crate::snapshot::BootSaver;
use crate::vmm::Vmm;

/// A machine that has been started. Dropping it kills the engine.
#[allow(missing_docs, reason = "the types say it")]
pub struct Instance {
    pub process: Process,
    pub agent: AgentLink,
    pub debug: Arc<dyn DebugPort>,
    /// There is one if the machine was started for it.
    pub boot_saver: Option<Arc<dyn BootSaver>>,
    /// The `qemu` engine has none.
    pub vmm: Option<Arc<Vmm>>,
}

impl Instance {
    pub(crate) fn of_vmm(
        vmm: Arc<Vmm>,
        process: Process,
        boot_saver: Option<Arc<dyn BootSaver>>,
    ) -> io::Result<Self> {
        let (agent, debug) = (vmm.agent_link()?, Arc::clone(&vmm));
        Ok(Self { process, agent, debug, boot_saver, vmm: Some(vmm) })
    }
}
