// SPDX-License-Identifier: MIT OR Apache-2.0

//! Keeps a local variable out of memory, if each access to it is to fixed bytes.
//!
//! It is cut wherever an access starts or ends, and each slice becomes a variable.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use crate::ir::build::Builder;
use crate::ir::{Access, Alu, Code, Inst, Op, Operand, Var, ZERO};
use crate::memory::{Memory, ObjectId};
use crate::source::Result;

const CUTS_MAX: usize = 64;

/// The variable of each slice, by its start. The last only marks the end.
type Slices = BTreeMap<i64, Var>;

pub fn promote(code: &mut Code, memory: &Memory) -> Result<bool> {
    let mut cuts = BTreeMap::<ObjectId, BTreeSet<i64>>::new();
    let mut stays = BTreeSet::new();
    for inst in code.insts() {
        match (&inst.op, inst.op.access()) {
            (&Op::Address(id, _), _) => _ = stays.insert(id),
            (&Op::Forget(id), _) => _ = cuts.entry(id).or_default(),
            (_, Some(access @ &Access { object: Some(id), offset, size, .. })) => {
                let (object, end) = (&memory.objects[id], offset.saturating_add(size.into()));
                let is_plain = access.fixed().is_some() && !access.is_volatile;
                if object.is_local() && is_plain && offset >= 0 && end <= object.size.into() {
                    cuts.entry(id).or_default().extend([offset, end]);
                } else {
                    stays.insert(id);
                }
            }
            _ => {}
        }
    }
    cuts.retain(|id, cuts| !stays.contains(id) && cuts.len() <= CUTS_MAX);
    let slices = cuts
        .into_iter()
        .map(|(id, cuts)| (id, cuts.into_iter().map(|it| (it, code.new_var())).collect()));
    let slices: BTreeMap<ObjectId, Slices> = slices.collect();

    let mut out = Builder { code: mem::take(code), block: 0, line: 0 };
    for label in 0..out.code.blocks.len() {
        out.block = label;
        let insts = mem::take(&mut out.code.blocks[label].insts);
        if label == 0 {
            slices.values().flat_map(Slices::values).for_each(|&var| out.set(var, Op::Unset));
        }
        for Inst { var, op, line } in insts {
            out.line = line;
            let id = if let Op::Forget(id) = op {
                Some(id)
            } else {
                op.access().and_then(Access::fixed)
            };
            match (id.and_then(|it| slices.get_key_value(&it)), op) {
                (Some((&id, own)), Op::Load(access)) => {
                    let whole = covered(own, &access).fold(ZERO, |whole, (slice, shift, _)| {
                        out.put(Op::Check(Operand::Var(slice), id));
                        let moved = out.alu(Alu::Shl, 64, Operand::Var(slice), shift);
                        out.alu(Alu::Or, 64, whole, moved)
                    });
                    out.set(var, Op::Copy(whole));
                }
                (Some((_, own)), Op::Store(access, value)) => {
                    for (slice, shift, bits) in covered(own, &access) {
                        let part = out.alu(Alu::Shr, 64, value, shift);
                        let part =
                            if bits == 8 * access.size { part } else { out.truncate(part, bits) };
                        out.set(slice, Op::Copy(part));
                    }
                }
                (Some((_, own)), _) => own.values().for_each(|&var| out.set(var, Op::Unset)),
                (None, op) => out.set(var, op),
            }
        }
    }
    *code = out.code;
    Ok(!slices.is_empty())
}

/// The slices of an access, each with the number of its first bit there and its own bits.
fn covered(slices: &Slices, access: &Access) -> impl Iterator<Item = (Var, u64, u32)> {
    let within = slices.range(access.offset..=access.offset + i64::from(access.size));
    within.clone().zip(within.skip(1)).map(|((start, &var), (end, _))| {
        (var, 8 * start.abs_diff(access.offset), u32::try_from(8 * (end - start)).unwrap_or(64))
    })
}
