// SPDX-License-Identifier: MIT OR Apache-2.0

//! A running machine.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fclab_vmm::{DebugReply, DebugRequest};

use crate::agent_link::AgentLink;
use crate::process::Process;
use crate::snapshot::{MachineImage, Writer};
use crate::vmm::Vmm;

/// How long an engine may take over a debugger's request. The slowest is a step that is retried.
pub const DEBUG_TIMEOUT: Duration = Duration::from_secs(20);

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

/// Saves a guest for warm starts. Each call waits for the engine, whose events must be read meanwhile.
pub trait BootSaver: Send + Sync {
    /// The guest has booted and waits for the host. It goes on afterwards, even if this fails.
    fn save(&self, writer: &mut Writer<'_>) -> io::Result<MachineImage>;

    /// Puts the user's images in place of the blank disks.
    fn reveal_disks(&self) -> io::Result<()>;
}

/// The machine, as an engine shows it to a debugger.
pub trait DebugPort: Send + Sync {
    /// Waits for the answer.
    fn request(&self, request: DebugRequest) -> Result<DebugReply, String>;
}
