// SPDX-License-Identifier: MIT OR Apache-2.0

//! Programs other than the running one: good, foreign and damaged.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use virtine::{Arg, Error, Grants, Hypercall, Image, ImageError, Options, Pool};

use crate::support::in_guest;

pub fn compile(source: &str, flags: &str) -> Vec<u8> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/virtine/fixtures").join(source);
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("image");
    let mut gcc = Command::new("gcc");
    assert!(
        gcc.arg(source).args(flags.split(' ')).arg("-o").arg(&output).status().unwrap().success()
    );
    fs::read(output).unwrap()
}

static FREESTANDING: LazyLock<Vec<u8>> =
    LazyLock::new(|| compile("freestanding.c", "-O2 -static -nostdlib -e digits"));
static HOSTED: LazyLock<Vec<u8>> = LazyLock::new(|| compile("hosted.c", "-O2"));

#[test]
fn a_freestanding_image_takes_six_arguments() {
    needs_kvm!();
    let image = Image::from_bytes(FREESTANDING.clone()).unwrap();
    let (pool, digits) =
        (Pool::new(&image, Options::new()).unwrap(), image.function("digits").unwrap());
    for _ in 0..2 {
        assert_eq!(pool.call(digits, &mut [1, 2, 3, 4, 5, 6].map(Arg::Int)).unwrap(), 123_456);
    }
    assert!(matches!(pool.call(digits, &mut [0; 7].map(Arg::Int)), Err(Error::Limit { .. })));
    let too_large = &mut [Arg::Out(&mut vec![0; 65 << 20])];
    assert!(matches!(pool.call(digits, too_large), Err(Error::OutOfMemory { .. })));
    assert!(matches!(image.function("calls"), Err(ImageError::NoFunction(_))));
}

#[test]
fn programs_have_their_c_library_however_they_are_linked() {
    needs_kvm!();
    let others = ["-no-pie", "-static", "-static-pie"].map(|flag| compile("hosted.c", flag));
    for bytes in others.into_iter().chain([HOSTED.clone()]) {
        let image = Image::from_bytes(bytes).unwrap();
        let pool = Pool::new(&image, Options::new().memory(256 << 10)).unwrap();
        let (mut text, mut printed, mut grants) = (*b"hello", Vec::<u8>::new(), Grants::new());
        grants.handle(Hypercall::WRITE, |request| {
            let [_, address, length, ..] = request.args();
            printed.extend(request.bytes(address, length)?);
            Ok(length.cast_signed())
        });
        let args = &mut [Arg::InOut(&mut text), Arg::Int(5)];
        assert_eq!(pool.call_with(&mut grants, image.function("shout").unwrap(), args).unwrap(), 5);
        drop(grants);
        assert_eq!((&text, &printed[..]), (b"HELLO", &b"hello has 5.0 bytes\n"[..]));
        let opened = pool.call(image.function("could_open_a_file").unwrap(), &mut []).unwrap();
        assert_eq!(opened & 0xff, 0xff, "the constructor must run, and be refused");
    }
}

#[test]
fn a_constructor_sets_the_floating_point_modes_and_learns_of_no_folder() {
    needs_kvm!();
    for (flags, expected) in [("-O1", 0), ("-O1 -ffast-math", 1), ("-O1 -mpc64", 2)] {
        let image = Image::from_bytes(compile("hosted.c", flags)).unwrap();
        let pool = Pool::new(&image, Options::new()).unwrap();
        let call = |name| pool.call(image.function(name).unwrap(), &mut []).unwrap() & 0xff;
        assert_eq!((call("lost_precision"), call("could_see_a_folder")), (expected, 0), "{flags}");
    }
}

#[test]
fn the_running_program_offers_its_libraries_functions() {
    needs_kvm!();
    let image = Image::own().unwrap();
    let (pool, atoi) =
        (Pool::new(&image, Options::new()).unwrap(), image.function_at(libc::atoi as _));
    assert_eq!(pool.call(atoi.unwrap(), &mut [Arg::In(b"42\0")]).unwrap(), 42);
    assert!(matches!(image.function_at(std::ptr::null()), Err(ImageError::NotLinked)));
}

#[test]
fn a_missing_library_is_named() {
    needs_kvm!();
    let mut bytes = HOSTED.clone();
    let name = bytes.windows(9).position(|name| name == b"libc.so.6").unwrap();
    bytes[name + 3] = b'Q';
    let error = Pool::new(&Image::from_bytes(bytes).unwrap(), Options::new()).unwrap_err();
    assert!(error.to_string().contains("libQ.so.6: cannot open shared object file"), "{error}");
}

#[test]
fn foreign_files_are_told_apart() {
    let changed = |at: usize, value| {
        let mut bytes = FREESTANDING.clone();
        bytes[at] = value;
        bytes
    };
    for (bytes, why) in [
        (Vec::new(), "not an ELF file"),
        (b"#!/bin/sh\n".into(), "not an ELF file"),
        (changed(4, 1), "not 64-bit"),
        (changed(5, 2), "big-endian"),
        (changed(7, 9), "another operating system"),
        (changed(18, 183), "another processor"),
        (changed(64 + 16 + 7, 0xff), "must lie from"),
        (compile("freestanding.c", "-c"), "an object file"),
        (compile("freestanding.c", "-shared -fPIC"), "no `main`"),
    ] {
        let message = Image::from_bytes(bytes).unwrap_err().to_string();
        assert!(message.contains(why), "{message}");
    }
    for path in ["/", "/dev/null", "/no/such/file"] {
        assert!(matches!(Image::open(path), Err(ImageError::Read(..))));
    }
}

#[test]
fn every_cut_is_noticed() {
    for length in 4..HOSTED.len() {
        let result = Image::from_bytes(HOSTED[..length].into());
        assert!(matches!(result, Err(ImageError::CutOff(_))), "{length}: {result:?}");
    }
}

/// Changes to the headers at the start of a file, or to the tables at its end.
fn damage() -> impl Strategy<Value = Vec<(bool, Index, u8)>> {
    let value = prop_oneof![Just(0), Just(0xff), any::<u8>()];
    prop::collection::vec((prop::bool::weighted(0.7), any::<Index>(), value), 1..5)
}

fn damaged(bytes: &[u8], damage: Vec<(bool, Index, u8)>) -> Result<Image, ImageError> {
    let mut bytes = bytes.to_vec();
    for (at_start, place, value) in damage {
        let place = if at_start { place.index(800) } else { bytes.len() - 1 - place.index(2500) };
        bytes[place] = value;
    }
    Image::from_bytes(bytes)
}

fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, failure_persistence: None, ..Default::default() }
}

#[test]
fn noise_is_never_an_image() {
    proptest!(cases(2000), |(kept in 0..20usize, noise in prop::collection::vec(any::<u8>(), 0..300))| {
        prop_assert!(Image::from_bytes([&HOSTED[..kept], &noise].concat()).is_err());
    });
}

#[test]
fn a_damaged_image_works_or_gets_an_error_that_blames_it() {
    needs_kvm!();
    let options = Options::new().memory(1 << 20).time_limit(Duration::from_secs(1));
    for (bytes, name, count) in
        [(&*FREESTANDING, "digits", 300), (&*HOSTED, "could_open_a_file", 200)]
    {
        proptest!(cases(if in_guest() { count / 20 } else { count }), |(damage in damage())| {
            let result = damaged(bytes, damage).map_err(Error::from).and_then(|image| {
                Pool::new(&image, options.clone())?.call(image.function(name)?, &mut [])
            });
            prop_assert!(!matches!(result, Err(Error::Host { .. } | Error::Stopped(_))), "{result:?}");
        });
    }
}
