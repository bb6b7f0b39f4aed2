// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which bits of a type hold no value. They may hold anything that was in the host's memory.

use super::dwarf::Type;

/// No stack, and so no argument, is larger.
const MAX_SIZE: usize = 256 << 20;
const X87_BYTES: usize = 10;

#[derive(PartialEq)]
pub enum Padding {
    None,
    /// gcc's `__builtin_clear_padding` clears it.
    Builtin,
    /// clang has no such function. These are the gaps in each `size` bytes.
    Gaps {
        size: usize,
        gaps: Vec<Gap>,
    },
}

/// Bytes of which only the bits in `keep` hold a value.
#[derive(PartialEq)]
pub struct Gap {
    pub at: usize,
    pub length: usize,
    pub keep: u8,
}

impl Padding {
    /// `None` if the debug information does not tell. `has_x87` says what `long double` is.
    pub fn find(of: Type<'_>, has_x87: bool) -> Option<Self> {
        let mut mask = vec![0; of.size().filter(|size| *size <= MAX_SIZE)?];
        mark(of, &mut mask, has_x87)?;
        let (mut gaps, mut at) = (Vec::new(), 0);
        for run in mask.chunk_by(u8::eq) {
            gaps.extend((run[0] != 0xff).then(|| Gap { at, length: run.len(), keep: run[0] }));
            at += run.len();
        }
        Some(if gaps.is_empty() { Self::None } else { Self::Gaps { size: mask.len(), gaps } })
    }
}

/// Sets the bits that hold a value, from the start of `mask`.
fn mark(of: Type<'_>, mask: &mut [u8], has_x87: bool) -> Option<()> {
    let mask = mask.get_mut(..of.size()?)?;
    if let Some((element, count)) = of.elements() {
        let mut one = vec![0; element.size()?];
        mark(element, &mut one, has_x87)?;
        let all = mask.iter_mut().zip(one.iter().cycle().take(count.checked_mul(one.len())?));
        all.for_each(|(byte, bits)| *byte |= bits);
    } else if let Some(members) = of.members() {
        let mut end = 0;
        for member in members {
            // clang 14 gives a bit-field that is as wide as its type no width, and rounds its
            // place down.
            let first_bit = member.first_bit.filter(|it| *it >= end || of.is_union())?;
            end = first_bit + member.width.or(member.of.size().map(|it| 8 * it))?;
            match member.width {
                None => mark(member.of, mask.get_mut(first_bit / 8..)?, has_x87)?,
                Some(_) => {
                    for bit in first_bit..end {
                        *mask.get_mut(bit / 8)? |= 1 << (bit % 8);
                    }
                }
            }
        }
    } else if mask.len() > 16 && of.is_named("complex") {
        // Its halves may be `long double` or `__float128`.
        return None;
    } else if of.is_named("_BitInt") || of.is_named("unsigned _BitInt") {
        return None;
    } else {
        let is_x87 = has_x87 && mask.len() > X87_BYTES && of.is_named("long double");
        let size = if is_x87 { X87_BYTES } else { mask.len() };
        mask[..size].fill(0xff);
    }
    Some(())
}
