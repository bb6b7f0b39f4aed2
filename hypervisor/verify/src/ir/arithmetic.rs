// SPDX-License-Identifier: MIT OR Apache-2.0

//! What each operation computes.

/// Shift counts wrap, as on x86. `build::Builder::divide` keeps a division from trapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alu {
    Add,
    Sub,
    Mul,
    /// The upper half of the unsigned product.
    MulHigh,
    Div {
        signed: bool,
    },
    Rem {
        signed: bool,
    },
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Sar,
    RotateLeft,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Extends the sign of so many bits.
    Extend(u32),
    /// It also has 16 bits, for an operand that has no more.
    SwapBytes,
    /// The number of that bit, or 0 if none is set.
    LowestBit,
    HighestBit,
    Population,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    Equal,
    Unequal,
    Less { signed: bool },
    AtMost { signed: bool },
    Greater { signed: bool },
    AtLeast { signed: bool },
}

/// The lowest `bits` bits.
pub fn mask(bits: u32) -> u64 {
    u64::MAX.checked_shr(64 - bits.min(64)).unwrap_or(0)
}

/// The lowest `bits` bits, as a signed number.
pub fn signed(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)).cast_signed() >> (64 - bits)
}

/// A number modulo 2^64.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "that is its job")]
pub fn word(value: i128) -> u64 {
    value as u64
}

/// What a shift of `bits` bits makes of its count.
pub fn shift_count(count: u64, bits: u32) -> u32 {
    u32::try_from(count % u64::from(bits)).expect("it is below 64")
}

impl Alu {
    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::MulHigh | Self::And | Self::Or | Self::Xor)
    }

    pub fn is_shift(self) -> bool {
        matches!(self, Self::Shl | Self::Shr | Self::Sar | Self::RotateLeft)
    }

    pub fn apply(self, bits: u32, left: u64, right: u64) -> u64 {
        let (left, right, count) =
            (left & mask(bits), right & mask(bits), shift_count(right, bits));
        let read = |it, is_signed| if is_signed { signed(it, bits).into() } else { i128::from(it) };
        let result = match self {
            Self::Add => left.wrapping_add(right),
            Self::Sub => left.wrapping_sub(right),
            Self::Mul => left.wrapping_mul(right),
            Self::MulHigh => word(((u128::from(left) * u128::from(right)) >> bits).cast_signed()),
            Self::Div { signed } => {
                read(left, signed).checked_div(read(right, signed)).map_or(0, word)
            }
            Self::Rem { signed } => {
                read(left, signed).checked_rem(read(right, signed)).map_or(left, word)
            }
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::Shl => left << count,
            Self::Shr => left >> count,
            Self::Sar => (signed(left, bits) >> count).cast_unsigned(),
            Self::RotateLeft => left << count | left >> ((bits - count) % bits),
        };
        result & mask(bits)
    }
}

impl Unary {
    pub fn apply(self, bits: u32, value: u64) -> u64 {
        let value = value & mask(bits);
        match self {
            Self::Extend(from) => signed(value, from).cast_unsigned() & mask(bits),
            Self::SwapBytes => value.swap_bytes() >> (64 - bits),
            Self::LowestBit => (value.trailing_zeros() % 64).into(),
            Self::HighestBit => value.checked_ilog2().unwrap_or(0).into(),
            Self::Population => value.count_ones().into(),
        }
    }
}

impl Test {
    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
            Self::Less { signed } => Self::AtLeast { signed },
            Self::AtMost { signed } => Self::Greater { signed },
            Self::Greater { signed } => Self::AtMost { signed },
            Self::AtLeast { signed } => Self::Less { signed },
        }
    }

    /// The same test of the operands in the other order.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less { signed } => Self::Greater { signed },
            Self::AtMost { signed } => Self::AtLeast { signed },
            Self::Greater { signed } => Self::Less { signed },
            Self::AtLeast { signed } => Self::AtMost { signed },
            symmetric => symmetric,
        }
    }

    pub fn is_signed(self) -> bool {
        use Test::*;
        matches!(self, Less { signed } | AtMost { signed } | Greater { signed } | AtLeast { signed } if signed)
    }

    pub fn holds(self, bits: u32, left: u64, right: u64) -> bool {
        let [left, right] = [left, right].map(|it| match self.is_signed() {
            true => i128::from(signed(it, bits)),
            false => i128::from(it & mask(bits)),
        });
        match self {
            Self::Equal => left == right,
            Self::Unequal => left != right,
            Self::Less { .. } => left < right,
            Self::AtMost { .. } => left <= right,
            Self::Greater { .. } => left > right,
            Self::AtLeast { .. } => left >= right,
        }
    }
}
