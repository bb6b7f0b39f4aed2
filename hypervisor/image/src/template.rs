// SPDX-License-Identifier: MIT OR Apache-2.0
//! Starts a provider from guest-kernel/template/.

use std::path::{self, Path};

use crate::error::Context;
use crate::files::Contents;
use crate::{Error, Sources, files};

/// Copied, so that the test program builds with no checkout.
const HEADERS: [(&str, &str); 2] = [
    ("guest-user/include/fastcall.h", "include/fastcall.h"),
    ("guest-kernel/overlay/include/uapi/linux/fastcall.h", "include/linux/fastcall.h"),
];

/// `NAME-y` or `NAME.o` would mean something else to Kbuild.
const RESERVED: [&str; 9] =
    ["always", "asflags", "ccflags", "device", "extra", "ldflags", "lib", "obj", "subdir"];
/// `FASTCALL_NAME_LEN`, less the terminator.
const NAME_MAX: usize = 31;

/// Writes a provider module, its test program and a Makefile into `dir`, which must be empty or
/// absent. The Makefile runs `fclab` if PATH has none. Gives the module's name.
pub fn new_provider(dir: &Path, fclab: &Path) -> Result<String, Error> {
    files::require_vacant(dir)?;
    let full = dir.canonicalize().or_else(|_| path::absolute(dir)).context("find", dir)?;
    let name = module_name(&full.file_name().unwrap_or_default().to_string_lossy());
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@ ".contains(c);
    let fclab = fclab.to_str().filter(|path| path.chars().all(is_plain)).unwrap_or("fclab");

    let write =
        |name: &Path, bytes: &[u8]| files::write_output(&dir.join(name), &Contents::plain(bytes));
    let sources = Sources::embedded();
    let template = sources.within("guest-kernel/template");
    for (path, contents) in template.files() {
        let text = String::from_utf8_lossy(&contents.bytes);
        let text = text.replace("@NAME@", &name).replace("@FCLAB@", &format!("'{fclab}'"));
        write(path, text.as_bytes())?;
    }
    for (from, to) in HEADERS {
        write(to.as_ref(), sources.require(from)?)?;
    }
    write(".gitignore".as_ref(), b"/test\n/test-arm64\n")?;
    Ok(name)
}

fn module_name(folder: &str) -> String {
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut name = words.collect::<Vec<_>>().join("_").to_lowercase();
    if !name.starts_with(char::is_alphabetic) || RESERVED.contains(&&*name) {
        name.insert_str(0, if name.is_empty() { "provider" } else { "provider_" });
    }
    name.truncate(NAME_MAX);
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_name_that_kbuild_takes() {
        let names = ["My provider-2", "9p", "obj", "日本", &"x".repeat(99)].map(module_name);
        let longest = "x".repeat(NAME_MAX);
        assert_eq!(names, ["my_provider_2", "provider_9p", "provider_obj", "provider", &longest]);
    }
}
