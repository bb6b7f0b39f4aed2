// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why an engine cannot be used.

use fclab_vmm::HostError;

/// Each message gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Kvm(#[from] HostError),
    #[error("{program} is not installed; run `{install}`, or set {variable} to its path")]
    NoQemu { program: String, variable: &'static str, install: String },
    #[error("no engine works: {qemu} (kvm does not work either: {kvm})")]
    NoEngine { kvm: HostError, qemu: Box<Error> },
    #[error("FCLAB_ENGINE is {0:?}; set it to auto, kvm, emulated-kvm or qemu")]
    Variable(String),
}
