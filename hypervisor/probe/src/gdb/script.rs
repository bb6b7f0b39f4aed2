// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands with which gdb starts.

use std::path::Path;

use crate::debugger_folder::SOCKET;
use crate::{DebuggerFolder, Kernel, Result};

/// Under emulation a debug register causes no exit, and gdb's own way is to step every instruction.
pub(super) const NO_WATCHPOINTS: &str = "fclab has no hardware watchpoints, and single-stepping a \
    kernel would take hours; break where the variable is written, or `set can-use-hw-watchpoints 0` \
    to step through a short stretch such as one fastcall";

/// Writes the commands that attach gdb, and gives their file. `linux_script` is the kernel's
/// vmlinux-gdb.py.
pub fn gdb_script(
    folder: &DebuggerFolder,
    kernel: &Kernel<'_>,
    vmlinux: &Path,
    linux_script: Option<&Path>,
) -> Result<String> {
    let setup = include_str!("setup.py").replace("@NO_WATCHPOINTS@", NO_WATCHPOINTS);
    let (setup, socket) = (folder.write("setup.py", setup.as_bytes())?, folder.path(SOCKET));
    write_script(folder, kernel, vmlinux, linux_script, [&socket, &setup])
}

/// The same, given where the server listens and the Python that goes with it.
pub(super) fn write_script(
    folder: &DebuggerFolder,
    kernel: &Kernel<'_>,
    vmlinux: &Path,
    linux_script: Option<&Path>,
    [socket, setup]: [&str; 2],
) -> Result<String> {
    let loader = folder.write("linux_scripts.py", include_bytes!("linux_scripts.py"))?;
    let (vmlinux, offset) = (folder.link("vmlinux", vmlinux)?, kernel.kaslr_offset());
    linux_script.map(|script| folder.link("vmlinux_gdb.py", script)).transpose()?;
    // With a Linux ABI, gdb would ask a dynamic linker for the libraries, and not the server.
    // `add-symbol-file` could keep per-CPU symbols from moving, but would make the kernel a
    // library, in which gdb drops a refused breakpoint and lets the guest run away.
    // Auto-loading would only warn that it declines the scripts.
    // The last two lines fail in a gdb without Python, which is attached by then.
    let script = format!(
        "set osabi none\n\
         set sysroot\n\
         set auto-load off\n\
         set remotetimeout 120\n\
         set breakpoint pending on\n\
         set may-call-functions off\n\
         exec-file {vmlinux}\n\
         symbol-file -o {offset:#x} {vmlinux}\n\
         set $kaslr_offset = {offset:#x}\n\
         target remote {socket}\n\
         source {setup}\n\
         source {loader}\n"
    );
    folder.write("attach.gdb", script.as_bytes())
}
