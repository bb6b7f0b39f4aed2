// SPDX-License-Identifier: MIT OR Apache-2.0
//! The C programs under guest-user/.

use std::path::{Path, PathBuf};

use fclab_arch::Arch;

use crate::files::Contents;
use crate::kbuild::{self, assign};
use crate::key::Key;
use crate::places::{self, SELFTESTS};
use crate::progress::Progress;
use crate::runner::Runner;
use crate::store::Store;
use crate::workdir::WorkDir;
use crate::{Error, Sources, files, prerequisites};

const UAPI: &str = "guest-kernel/overlay/include/uapi";
/// What the Makefiles reach by relative paths.
const INPUTS: [&str; 2] = ["guest-user", UAPI];

/// `ours`, with the selftests and UAPI headers that a Linux tree has, if it has selftests.
pub(crate) fn with_selftests_of(tree: &Path, ours: &Sources) -> Result<Option<Sources>, Error> {
    let selftests = tree.join(SELFTESTS);
    if !selftests.join("lib").is_dir() {
        return Ok(None);
    }
    let mut sources = Sources::default();
    for (path, contents) in Sources::read(&selftests, [&*selftests])?.files() {
        // Leaves out what kselftest's own make has built there.
        if path.extension().is_some_and(|it| it == "c" || it == "h") {
            sources.insert(Path::new("guest-user/selftests").join(path), contents.clone());
        }
    }
    sources
        .insert(places::OWN_MAKEFILE.into(), Contents::plain(ours.require(places::OWN_MAKEFILE)?));
    for header in files::children(&tree.join("include/uapi/linux")).unwrap_or_default() {
        let name = header.file_name().unwrap_or_default();
        if name.as_encoded_bytes().starts_with(b"fastcall")
            && let Some(contents) = files::read(&header)?
        {
            sources.insert(Path::new(UAPI).join("linux").join(name), contents);
        }
    }
    Ok(Some(sources))
}

/// The programs of `guest-user/<folder>`, which are built unless `cache` has them.
pub(crate) fn get(
    cache: &Path,
    sources: &Sources,
    arch: Arch,
    folder: &str,
) -> Result<Vec<PathBuf>, Error> {
    sources.require(&format!("guest-user/{folder}/Makefile"))?;
    let inputs = INPUTS.map(|path| (path, sources.within(path)));
    let key =
        inputs.iter().fold(Key::new().with(folder).with(arch.to_string()), |key, (_, input)| {
            key.with(input.digest())
        });
    let key = key.finish();
    let store = Store(cache.join("programs"));
    if let Some(entry) = store.get(&key) {
        return Ok(entry.paths());
    }

    prerequisites::require(&prerequisites::for_c(arch))?;
    let work = WorkDir::acquire(&cache.join("work"), "programs")?;
    let entry = store.publish(&key, |dir| {
        // From scratch each time: it takes seconds, and no stale or partial program survives.
        let (source, build) = (work.join("source"), work.join("build"));
        files::fresh_dir(&source)?;
        files::fresh_dir(&build)?;
        inputs.iter().try_for_each(|(path, input)| input.write_to(&source.join(path)))?;
        Runner::new(&work)?.run(
            &Progress::new(&format!("building guest-user/{folder}")),
            kbuild::make_for(arch, &source.join("guest-user").join(folder))
                .arg(assign("O", &build)),
        )?;
        files::copy_into(dir, &files::children(&build.join("bin"))?)
    })?;
    Ok(entry.paths())
}
