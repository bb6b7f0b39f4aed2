// SPDX-License-Identifier: MIT OR Apache-2.0
//! Other users find in the cache only what they could read in its sources.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::{Lab, holds};

const SECRET: &str = "int the_secret;\n";

/// With a module. Everybody can read all of it, whatever the umask of the tests.
fn open_lab() -> Lab {
    let lab = Lab::new();
    lab.write("mine/Kbuild", "obj-m += mine.o\n");
    lab.write("mine/mine.c", "int mine;\n");
    assert!(Command::new("chmod").args(["-R", "go+rX"]).arg(&lab.dir).status().unwrap().success());
    lab
}

fn is_readable_by_all(file: &Path) -> bool {
    let has = |path: &Path, bits| path.metadata().unwrap().mode() & bits != 0;
    has(file, 0o004) && file.ancestors().skip(1).all(|dir| has(dir, 0o001))
}

#[track_caller]
fn assert_secret_is_kept(lab: &Lab) {
    let files = lab.snapshot("cache").into_keys().filter(|it| it.is_file() && !it.is_symlink());
    let copies: Vec<PathBuf> = files.filter(|it| holds(it, "the_secret")).collect();
    assert!(!copies.is_empty());
    assert_eq!(copies.iter().find(|it| is_readable_by_all(it)), None);
}

#[test]
fn public_sources_give_a_cache_that_can_be_shared() {
    let lab = open_lab();
    let module = lab.cache().module(&lab.recipe(), None, &lab.path("mine")).unwrap();
    // A narrow umask or a private TMPDIR hides this file, and rightly the cache too.
    lab.write("plain", "");
    let can_share = is_readable_by_all(&lab.path("plain"));
    assert_eq!(is_readable_by_all(&module[0]), can_share);
    assert_eq!(is_readable_by_all(&lab.build().unwrap().bzimage()), can_share);
}

#[test]
fn a_private_module_stays_private() {
    for (name, mode) in [("mine", 0o700), ("mine/mine.c", 0o640)] {
        let lab = open_lab();
        lab.write("mine/mine.c", SECRET);
        lab.set_mode(name, mode);
        lab.cache().module(&lab.recipe(), None, &lab.path("mine")).unwrap();
        assert_secret_is_kept(&lab);
    }
}

#[test]
fn a_private_linux_stays_private() {
    for (source, name) in [("linux.tar.xz", "linux.tar.xz"), ("linux", "linux/kernel/b.c")] {
        let lab = open_lab();
        lab.write("linux/kernel/b.c", SECRET);
        lab.pack();
        lab.set_mode(name, 0o600);
        let recipe = lab.recipe_from(source);
        let module = lab.cache().module(&recipe, None, &lab.path("mine")).unwrap();
        assert!(!is_readable_by_all(&module[0]));

        lab.cache().checkout(&recipe, &lab.path("tree")).unwrap();
        lab.cache().custom_kernel(&recipe, Some(&lab.path("tree")), &[]).unwrap();
        assert_secret_is_kept(&lab);
        let mut packs = lab.snapshot("cache/work/git").into_keys();
        assert!(
            packs.all(|it| it.extension() != Some("pack".as_ref()) || !is_readable_by_all(&it))
        );
    }
}
