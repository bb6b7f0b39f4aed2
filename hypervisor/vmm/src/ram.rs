// SPDX-License-Identifier: MIT OR Apache-2.0

//! Guest memory, as the rest of the VMM reaches it.

use vm_memory::GuestMemoryMmap;
use vm_memory::bitmap::AtomicBitmap;

/// The bitmap marks what the VMM itself writes, which KVM's dirty log does not see.
pub type Ram = GuestMemoryMmap<AtomicBitmap>;
