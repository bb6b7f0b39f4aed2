// SPDX-License-Identifier: MIT OR Apache-2.0

//! Puts one page back to what the snapshot has, which is zeros if there is no `original`.

use std::arch::asm;

use crate::address::{PAGE, index};

pub type Page = [u8; index(PAGE)];

static ZEROS: Page = [0; index(PAGE)];

/// Says whether the page had changed, and writes only if so.
#[inline]
pub fn restore(page: &mut Page, original: Option<&Page>) -> bool {
    let has_changed = page != original.unwrap_or(&ZEROS);
    if has_changed {
        overwrite(page, original);
    }
    has_changed
}

/// For 4 KiB, the C library uses `rep movsb` or a loop with more overhead than this one.
#[inline(always)]
pub fn overwrite(page: &mut Page, original: Option<&Page>) {
    match original {
        _ if !is_x86_feature_detected!("avx") => *page = *original.unwrap_or(&ZEROS),
        // SAFETY: the CPU has AVX, and both are a page long.
        Some(original) => unsafe {
            asm!(
                ".set .Lat, 0",
                ".rept 128",
                "vmovups ymm0, [rsi + .Lat]",
                "vmovups [rdi + .Lat], ymm0",
                ".set .Lat, .Lat + 32",
                ".endr",
                "vzeroupper",
                in("rdi") page.as_mut_ptr(),
                in("rsi") original.as_ptr(),
                clobber_abi("C"),
                options(nostack),
            );
        },
        // SAFETY: likewise.
        None => unsafe {
            asm!(
                "vxorps xmm0, xmm0, xmm0",
                ".set .Lat, 0",
                ".rept 128",
                "vmovups [rdi + .Lat], ymm0",
                ".set .Lat, .Lat + 32",
                ".endr",
                "vzeroupper",
                in("rdi") page.as_mut_ptr(),
                clobber_abi("C"),
                options(nostack),
            );
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_is_undone() {
        let pattern: Page = std::array::from_fn(|at| u8::try_from(at % 251).unwrap() + 1);
        for original in [None, Some(&pattern)] {
            let expected = original.unwrap_or(&ZEROS);
            let mut page = *expected;
            for at in 0..page.len() {
                page[at] ^= 0xff;
                assert!(restore(&mut page, original) && page == *expected, "{at}");
                assert!(!restore(&mut page, original));
            }
        }
    }
}
