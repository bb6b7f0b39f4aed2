// SPDX-License-Identifier: MIT OR Apache-2.0

//! Holds a verified function to gcc's build of the same file.

use std::ffi::CString;
use std::path::Path;
use std::process::Command;
use std::{fs, mem, slice};

use fclab_verify::{Kind, Verified};

use crate::native::{Instance, mispredict};
use crate::random::Random;

const CALLS: usize = 300;

/// gcc's build of a file.
struct Library(*mut libc::c_void);

impl Library {
    fn build(source: &Path) -> Self {
        let (library, headers) =
            (source.with_extension("so"), concat!(env!("CARGO_MANIFEST_DIR"), "/include"));
        let mut gcc = Command::new("gcc");
        gcc.args([
            "-O1",
            "-fwrapv",
            "-w",
            "-shared",
            "-fpic",
            "-Wl,-Bsymbolic",
            "-I",
            headers,
            "-o",
        ]);
        assert!(gcc.arg(&library).arg(source).status().unwrap().success());
        let path = CString::new(library.to_str().unwrap()).unwrap();
        // SAFETY: it has no constructor.
        Self(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) })
    }

    fn symbol(&self, name: &str) -> *mut u8 {
        // SAFETY: the handle and the name are valid.
        let address = unsafe { libc::dlsym(self.0, CString::new(name).unwrap().as_ptr()) };
        assert!(!self.0.is_null() && !address.is_null(), "{name}");
        address.cast()
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: nothing that points into it is left.
        unsafe { libc::dlclose(self.0) };
    }
}

/// Calls the function in both with the same arguments and inputs, and compares its results and its shared
/// regions. Gives the most instructions that it was seen to take.
pub fn compare(function: &Verified, source: &Path, random: &mut Random) -> usize {
    let (library, mut ours) = (Library::build(source), Instance::new(function));
    // SAFETY: it takes up to four integers.
    let theirs: extern "C" fn(u64, u64, u64, u64) -> u64 =
        unsafe { mem::transmute(library.symbol(&function.function)) };
    let shared = function.regions.iter().filter(|it| it.kind != Kind::Private);
    // SAFETY: the variable has that size, and no such slice is kept across a call.
    let variable = |name, size| unsafe { slice::from_raw_parts_mut(library.symbol(name), size) };
    let (mut most, text) = (0, fs::read_to_string(source).unwrap());
    let numbers = numbers(&text);
    for call in 0..CALLS {
        for it in shared.clone().filter(|it| it.kind == Kind::Input) {
            let noise = random.pick(&[1, 2, 8, 64]);
            ours.region(&it.name).fill_with(|| match random.below(noise) {
                0 => random.below(256) as u8,
                _ => (random.pick(&numbers) >> random.pick(&[0, 0, 8])) as u8,
            });
            variable(&it.name, it.size_bytes).copy_from_slice(ours.region(&it.name));
        }
        let arguments = random.arguments();
        // The first calls go round the loops most often.
        let longest = [200, 750, u64::MAX, i64::MAX as u64].get(call).map(|&it| [it; 4]);
        let arguments @ [a, b, c, d] = longest.unwrap_or_else(|| {
            let mixed =
                |it| [it, it, random.pick(&numbers), random.below(2000) as u64][random.below(4)];
            arguments.map(mixed)
        });
        let (result, steps) =
            if call < 5 { ours.step_through(arguments) } else { (ours.call(arguments), 0) };
        most = steps.max(most);
        let context = || format!("call {call} of {source:?}, with {arguments:x?}:\n{text}");
        assert_eq!(result, theirs(a, b, c, d), "{}", context());
        for it in shared.clone() {
            assert_eq!(ours.region(&it.name), variable(&it.name, it.size_bytes), "{}", context());
        }
    }
    mispredict(function, random);
    most
}

/// Those in the source and some small ones, with which random input gets past more of its tests.
fn numbers(text: &str) -> Vec<u64> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric());
    let numbers = words.filter_map(|it| match it.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => it.parse().ok(),
    });
    let characters = text.as_bytes().windows(3).filter(|it| matches!(it[0], b'\'' | b'"'));
    numbers.chain(characters.map(|it| it[1].into())).chain(0..8).collect()
}
