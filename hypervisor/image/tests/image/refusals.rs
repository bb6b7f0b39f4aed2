// SPDX-License-Identifier: MIT OR Apache-2.0
//! Bad input gets one clear line, and does the cache no harm.

use fclab_image::Error;

use crate::lab::{Lab, OVERLAY, PATCH, holds, kernel, patch};

#[track_caller]
fn assert_says(error: &Error, words: &str) {
    // These tests have no subscriber, so a tool's diagnostics follow the line.
    let message = match error {
        Error::Step { unreported, .. } | Error::Patch { unreported, .. } => {
            error.to_string().strip_suffix(unreported).unwrap().to_owned()
        }
        _ => error.to_string(),
    };
    assert!(message.contains(words) && !message.contains('\n'), "{message}");
}

#[test]
fn a_source_that_is_not_linux_6_12_is_refused() {
    let lab = Lab::new();
    lab.write("linux/Makefile", "VERSION = 6\nPATCHLEVEL = 8\n");
    lab.pack();
    lab.write("notes.txt", "not an archive");
    for (source, words) in [
        ("linux", "it is Linux 6.8, older than 6.12"),
        ("linux.tar.xz", "it is Linux 6.8, older than 6.12"),
        ("checkout", "not the source of Linux"),
        ("notes.txt", "tar cannot unpack it"),
        ("absent", "No such file"),
    ] {
        assert_says(&lab.cache().kernel(&lab.recipe_from(source)).unwrap_err(), words);
    }
    let trees = lab.path("cache/work/kernels").read_dir().unwrap();
    assert_eq!(trees.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 0);
}

#[test]
fn a_patch_that_does_not_apply_is_named_and_costs_no_rebuild() {
    let lab = Lab::new();
    lab.build().unwrap();
    lab.work();
    lab.write(PATCH, &(patch("b", "b", "half") + &patch("a", "other", "x")));
    assert_says(&lab.build().unwrap_err(), "01-a.patch does not apply");

    lab.write(PATCH, &format!("Mended.\n{}", patch("a", "a", "a patched")));
    assert_eq!(kernel(&lab.build().unwrap()), ["a patched", "b", "new"]);
    assert_eq!(lab.work(), ["configure"]);
}

#[test]
fn an_option_that_does_not_take_stops_the_build() {
    let lab = Lab::new();
    lab.write("checkout/guest-kernel/config/base.config", "CONFIG_A=y\nCONFIG_UNKNOWN=y\n");
    assert_says(&lab.build().unwrap_err(), "did not take: CONFIG_UNKNOWN=y (is n);");
    assert_eq!(lab.work(), ["configure"]);
}

#[test]
fn a_compiler_error_is_logged_and_publishes_nothing() {
    let lab = Lab::new();
    lab.write(OVERLAY, "an error\n");
    let error = lab.build().unwrap_err();
    assert_says(&error, "building the kernel failed");
    assert!(error.to_string().lines().any(|line| line.ends_with("new.c:1:an error")), "{error}");
    assert!(matches!(error, Error::Step { log, .. } if holds(&log, "kernel/new.c:1:an error")));
    assert!(lab.cache().cached_kernel(&lab.recipe()).unwrap().is_none());

    lab.write(OVERLAY, "mended\n");
    assert_eq!(kernel(&lab.build().unwrap()), ["a patched", "b", "mended"]);
}

#[test]
fn a_cache_path_that_kbuild_rejects_is_explained() {
    let lab = Lab::new();
    for (name, character) in [("my cache", "' '"), ("a:b", "':'")] {
        let error = lab.cache_at(name).kernel(&lab.recipe()).unwrap_err();
        assert_says(&error, &format!("holds {character}; set FCLAB_CACHE"));
    }
}
