// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtine runs the libraries that the host has loaded, whatever has become of their files.

use std::os::unix::fs::FileExt;
use std::process::Command;
use std::{env, fs};

use virtine::{Error, ImageError, virtine};

use crate::images::compile;

const CHANGE: &str = "VIRTINE_TEST_CHANGE";

/// The fixture's number, if it is preloaded.
#[virtine]
fn version() -> i32 {
    unsafe extern "C" {
        safe fn getpagesize() -> i32;
    }
    getpagesize()
}

/// Runs in a copy of this program, in a folder of its own.
fn change_and_call(change: &str) {
    match change {
        "rename" => fs::rename("new.so", "old.so").unwrap(),
        "delete" => ["old.so", "program"].into_iter().try_for_each(fs::remove_file).unwrap(),
        "leave" => env::set_current_dir("elsewhere").unwrap(),
        _ => {
            let file = fs::OpenOptions::new().write(true).open("old.so").unwrap();
            file.write_all_at(&fs::read("new.so").unwrap(), 0).unwrap();
            return assert!(matches!(version(), Err(Error::Image(ImageError::Rewritten(_)))));
        }
    }
    assert_eq!((version::native(), version().unwrap()), (1, 1));
}

#[test]
fn a_change_on_disk_does_not_reach_a_virtine() {
    needs_kvm!();
    if let Ok(change) = env::var(CHANGE) {
        return change_and_call(&change);
    }
    let build = |version| compile("version.c", &format!("-shared -fPIC -DVERSION={version}"));
    let (old, new) = (build(1), build(2));
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::create_dir(path("elsewhere")).unwrap();
    fs::write(path("elsewhere/old.so"), &new).unwrap();
    // Another thread's fork would keep a file that this process writes open, and so from running.
    let copy = Command::new("cp").arg(env::current_exe().unwrap()).arg(path("program")).status();
    assert!(copy.unwrap().success());
    for change in ["rename", "leave", "rewrite", "delete"] {
        fs::write(path("old.so"), &old).unwrap();
        fs::write(path("new.so"), &new).unwrap();
        let output = Command::new(path("program"))
            .arg("a_change_on_disk_does_not_reach_a_virtine")
            .envs([(CHANGE, change), ("LD_PRELOAD", "./old.so")])
            .current_dir(&folder)
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && text.contains("ok. 1 passed"), "{change}: {text}");
    }
}
