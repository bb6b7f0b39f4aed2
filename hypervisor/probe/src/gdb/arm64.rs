// SPDX-License-Identifier: MIT OR Apache-2.0

//! gdb for an arm64 guest, which QEMU's own stub serves.
//!
//! That stub knows nothing of Linux. So `arm64.py` stops at the dispatcher and where modules load,
//! and asks here for the symbols. Under KPTI it could not read the kernel's records by itself.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};

use super::libraries::without_addresses;
use super::script::write_script;
use crate::debugger_folder::SOCKET;
use crate::fastcall::layout::{DISPATCHER, TRAMPOLINE_DISPATCHER};
use crate::linux::MODULE_INIT;
use crate::{Cpus, Damage, DebuggerFolder, Fastcall, Kernel, Result, VirtAddr};

/// The name of the socket on which QEMU must listen, in the folder.
pub const STUB_SOCKET: &str = "stub";
/// Where a caller puts the index.
const INDEX_REGISTER: usize = 8;

/// As [`gdb_script`](super::gdb_script).
pub fn arm64_gdb_script(
    folder: &DebuggerFolder,
    kernel: &Kernel<'_>,
    vmlinux: &Path,
    linux_script: Option<&Path>,
) -> Result<String> {
    let settings = json!({
        "socket": folder.path(SOCKET),
        "dispatchers": dispatchers(kernel),
        "module_hook": kernel.symbol(MODULE_INIT).ok(),
    });
    folder.write("settings.json", settings.to_string().as_bytes())?;
    let setup = folder.write("arm64.py", include_bytes!("arm64.py"))?;
    write_script(folder, kernel, vmlinux, linux_script, [&folder.path(STUB_SOCKET), &setup])
}

fn dispatchers(kernel: &Kernel) -> Vec<VirtAddr> {
    kernel
        .symbol(DISPATCHER)
        .into_iter()
        .chain(kernel.in_trampoline(TRAMPOLINE_DISPATCHER))
        .collect()
}

/// Answers the script until gdb ends. It sends `modules`, or the number of a vCPU for that one's
/// fastcall. Each answer lists the files that gdb should have, with their addresses.
pub fn serve_symbols(kernel: &Kernel<'_>, folder: &DebuggerFolder, stream: &UnixStream) {
    let mut symbols =
        Symbols { kernel, folder, dispatchers: dispatchers(kernel), files: HashMap::new() };
    for line in BufReader::new(stream).lines().map_while(Result::ok) {
        let found = match line.parse() {
            Ok(cpu) => symbols.fastcalls(cpu),
            Err(_) => symbols.modules(),
        };
        // A guest with corrupt data needs a debugger most, so a failed read only loses symbols.
        if writeln!({ stream }, "{}", Value::from(found.unwrap_or_default())).is_err() {
            return;
        }
    }
}

struct Symbols<'a> {
    kernel: &'a Kernel<'a>,
    folder: &'a DebuggerFolder,
    dispatchers: Vec<VirtAddr>,
    /// The path of each name that has been written.
    files: HashMap<String, String>,
}

impl Symbols<'_> {
    fn file(&mut self, name: String, bytes: impl FnOnce() -> Vec<u8>) -> Result<String> {
        if !self.files.contains_key(&name) {
            self.files.insert(name.clone(), self.folder.write(&name, &bytes())?);
        }
        Ok(self.files[&name].clone())
    }

    fn modules(&mut self) -> Result<Vec<Value>> {
        let (kernel, mut entries) = (self.kernel, Vec::new());
        for module in kernel.modules(&mut Damage::default())? {
            let mut files = kernel.debug().modules().iter();
            let Some(file) = files.find(|it| Some(&it.path) == module.file.as_ref()) else {
                continue;
            };
            let path =
                self.file(format!("{}.ko", file.name), || without_addresses(file.elf.bytes()))?;
            // The names go into a command, so they are the file's and not the guest's.
            let is_plain = |name: &str| {
                name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._".contains(&it))
            };
            let names = file.sections.iter().map(|(name, _)| name).filter(|name| is_plain(name));
            let places =
                names.filter_map(|name| Some(format!("-s {name} {}", module.section(name)?)));
            let places = places.collect::<Vec<_>>().join(" ");
            entries.push(json!({ "key": file.name, "file": path, "places": places }));
        }
        Ok(entries)
    }

    /// The fastcall that `cpu` is about to make or is in.
    fn fastcalls(&mut self, cpu: usize) -> Result<Vec<Value>> {
        let kernel = self.kernel;
        let (Cpus::Arm64(cpus), Some(mm)) = (kernel.target().cpus()?, kernel.current_task(cpu)?.mm)
        else {
            return Ok(Vec::new());
        };
        let index = match cpus.get(cpu).filter(|it| self.dispatchers.contains(&VirtAddr(it.pc))) {
            Some(registers) => Some(registers.x[INDEX_REGISTER]),
            None => kernel.called_index(mm, cpu)?,
        };
        let fastcall = index.map_or(Ok(None), |index| kernel.fastcall(mm, index))?;
        fastcall.map(|it| self.text(mm, &it)).into_iter().collect()
    }

    fn text(&mut self, mm: VirtAddr, fastcall: &Fastcall) -> Result<Value> {
        let start = fastcall.text;
        let file = self.kernel.blob(mm, fastcall).map(|blob| {
            let module = blob.module.file_stem().unwrap_or_default().to_string_lossy();
            self.file(format!("{module}{}.{start}", blob.section), || blob.elf().into())
        });
        Ok(json!({ "key": start, "file": file.transpose()?, "places": format!("-o {start}") }))
    }
}
