// SPDX-License-Identifier: MIT OR Apache-2.0

//! Accesses. Each is to a fixed place, or has its index masked right before it.
//!
//! The mask changes no index that was proved possible. It holds the others, which a mispredicted
//! branch or a bypassed store can bring, within a power of two, and the region is padded to that.

use iced_x86::Mnemonic::{self, *};

use super::arithmetic::in_place;
use super::{Selector, home};
use crate::explore::Target;
use crate::ir::arithmetic::{shift_count, signed};
use crate::ir::{Access, Alu, Atomic, Op, Operand, Var};
use crate::memory::origin;
use crate::x86::machine::Operand::{Imm, Memory, Reg};
use crate::x86::machine::{self, Base, RAX};

impl Selector<'_> {
    /// `var` names the instruction that has the access.
    pub(super) fn address(&mut self, var: Var, access: &Access) -> machine::Operand {
        let Target { region, first, last, .. } = self.found.targets[&var];
        let (base, size) = (Base::Region(region), access.size);
        // Where it would go with an index of 0.
        let start =
            access.object.map_or(-origin(region), |it| self.memory.objects[it].start.into());
        let (start, scale) = (start.wrapping_add(access.offset), i64::from(access.scale));
        let fixed = |offset| Memory(machine::Memory { base, index: None, mask: 0, offset, size });
        let index = match access.index {
            _ if first == last => return fixed(first.into()),
            Operand::Const(index) => {
                return fixed(index.cast_signed().wrapping_mul(scale).wrapping_add(start));
            }
            Operand::Var(index) => index,
        };
        let [least, most] = [first, last].map(|it| i64::from(it).wrapping_sub(start) / scale);
        let (reg, offset, most) = match start >= 0 && least >= 0 {
            true => (home(index), start, most),
            false => (self.distance(index, least), first.into(), (i64::from(last - first)) / scale),
        };
        let mask = u32::try_from(most + 1).expect("regions are small").next_power_of_two() - 1;
        Memory(machine::Memory { base, index: Some((reg, access.scale)), mask, offset, size })
    }

    /// A register with `index - least` in its lower half.
    fn distance(&mut self, index: Var, least: i64) -> machine::Reg {
        self.distances.get(&(index, least)).copied().unwrap_or_else(|| {
            let offset = signed(least.wrapping_neg().cast_unsigned(), 32);
            let (reg, sum) =
                (self.temporary(), machine::Memory::sum(Some(home(index)), None, offset));
            self.put(Lea, &[Reg(reg, 32), Memory(sum)]);
            self.distances.insert((index, least), reg);
            reg
        })
    }

    /// The place that `operand` is loaded from, if the next instruction can do that itself.
    pub(super) fn loaded(
        &mut self,
        operand: Operand,
        fits: impl Fn(u32) -> bool,
    ) -> Option<machine::Operand> {
        let Op::Load(access) = self.absorbable(operand)? else { return None };
        let var = operand.var().filter(|_| fits(access.size))?;
        self.absorb(operand);
        Some(self.address(var, access))
    }

    pub(super) fn store(&mut self, var: Var, access: &Access, value: Operand) {
        let is_old =
            |it| matches!(self.absorbable(it), Some(Op::Load(it)) if it.is_same_place(access));
        let update = match self.absorbable(value) {
            Some(&Op::Alu(alu, bits, left, right)) if bits >= 8 * access.size => {
                let orders = [(left, right), (right, left)]
                    .into_iter()
                    .take(1 + usize::from(alu.is_commutative()));
                in_place(alu).zip({ orders }.find(|it| is_old(it.0)))
            }
            _ => None,
        };
        let (mnemonic, value) = update.map_or((Mov, value), |(mnemonic, (old, other))| {
            [value, old].into_iter().for_each(|it| self.absorb(it));
            (mnemonic, other)
        });
        let (value, place) = (self.value(value, 8 * access.size), self.address(var, access));
        self.put(mnemonic, &[place, value]);
    }

    fn locked(&mut self, mnemonic: Mnemonic, operands: [machine::Operand; 2]) {
        self.insts.push(machine::Inst {
            is_locked: true,
            ..machine::Inst::new(mnemonic, &operands, self.line)
        });
    }

    pub(super) fn atomic(&mut self, var: Var, atomic: Atomic, access: &Access, value: Operand) {
        let (place, bits, mut old) = (self.address(var, access), 8 * access.size, home(var));
        match atomic {
            Atomic::Apply(alu) if self.uses[var] == 0 => {
                let value = self.value(value, bits);
                self.locked(in_place(alu).expect("no other is atomic"), [place, value]);
            }
            Atomic::Apply(_) | Atomic::Exchange => {
                self.copy(old, value);
                self.locked(
                    if atomic == Atomic::Exchange { Xchg } else { Xadd },
                    [place, Reg(old, bits)],
                );
            }
            Atomic::ExchangeIf(expected) => {
                let new = self.reg(value);
                self.copy(RAX, expected);
                self.locked(Cmpxchg, [place, Reg(new, bits)]);
                old = RAX;
            }
            Atomic::Bit(alu) => {
                let number = value
                    .constant()
                    .map_or_else(|| Reg(old, bits), |it| Imm(shift_count(it, bits).into()));
                if number.reg().is_some() {
                    self.copy(old, value);
                }
                let mnemonic = [(Alu::Or, Bts), (Alu::And, Btr)].into_iter().find(|it| it.0 == alu);
                self.locked(mnemonic.map_or(Btc, |it| it.1), [place, number]);
                return self.flag(old, Setb);
            }
        }
        // If `cmpxchg` succeeds, it leaves the upper half as it was.
        if self.uses[var] > 0 && (bits < 32 || old == RAX) {
            self.widen(home(var), Reg(old, bits), bits);
        }
    }
}
