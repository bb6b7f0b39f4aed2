// SPDX-License-Identifier: MIT OR Apache-2.0

//! A failed call says where it was.

use std::arch::asm;
use std::hint::black_box;
use std::time::Duration;

use virtine::virtine;

const FIRST_LINE: u32 = line!() + 5;

#[inline(never)]
fn fail(how: u32) {
    match how {
        0 => panic!(),
        // SAFETY: it only raises an exception.
        1 => unsafe { asm!("mov byte ptr [0], 0") },
        // SAFETY: the host refuses it.
        2 => unsafe { asm!("syscall", in("eax") 41) },
        // SAFETY: it changes nothing.
        _ => unsafe { asm!("2: jmp 2b") },
    }
}

const CALL_LINE: u32 = line!() + 3;
#[virtine(time_limit = Duration::from_secs(1))]
fn caller(how: u32) -> u32 {
    fail(how);
    black_box(how)
}

/// The function and line of each frame.
fn places() -> Vec<(String, u32)> {
    let place = |frame: virtine::Frame| {
        let ((file, line), function) = (frame.line.unwrap(), frame.function.unwrap());
        assert!(file.ends_with(file!()), "{file}");
        (function.rsplit("::").next().unwrap().to_owned(), line)
    };
    virtine::backtrace().unwrap().frames().into_iter().map(place).take(2).collect()
}

#[test]
fn each_kind_of_failure_has_its_source_lines() {
    needs_kvm!();
    for how in 0..4 {
        caller(how).unwrap_err();
        let expected = [("fail".into(), FIRST_LINE + 2 * how), ("caller".into(), CALL_LINE)];
        assert_eq!(places(), expected);
    }
    virtine::spawn(|| caller(0)).join().unwrap_err();
    let text = virtine::backtrace().unwrap().to_string();
    assert!(text.lines().next().unwrap().ends_with(&format!(".rs:{FIRST_LINE}")), "{text}");
}
