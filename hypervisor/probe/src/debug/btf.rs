// SPDX-License-Identifier: MIT OR Apache-2.0

//! Types from BTF (`Documentation/bpf/btf.rst`), which may come from the guest's memory.

use super::types::{DEPTH_LIMIT, Member, Shape, TypeId, Types};
use crate::bytes::{self, length};

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const NAME_LIMIT: usize = 512;

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct BtfTypes {
    words: Vec<u32>,
    /// Where in `words` each type starts. The first has the ID 1.
    starts: Vec<usize>,
    strings: Vec<u8>,
}

struct Type<'a> {
    name: u32,
    kind: u32,
    /// Whether the offset of each member has its width as a bit-field in the top byte.
    has_widths: bool,
    /// A size or a type, by kind.
    value: u32,
    rest: &'a [u32],
}

impl<'a> Type<'a> {
    fn at(words: &'a [u32], start: usize) -> Option<Self> {
        use kind::*;
        let (&[name, info, value], rest) = words.get(start..)?.split_first_chunk()?;
        let (kind, count) = (info >> 24 & 0x1f, length((info & 0xffff).into()));
        let extra = match kind {
            PTR | FWD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => 0,
            INT | VAR | DECL_TAG => 1,
            ARRAY => 3,
            ENUM | FUNC_PROTO => 2 * count,
            STRUCT | UNION | DATASEC | ENUM64 => 3 * count,
            _ => return None,
        };
        Some(Self { name, kind, has_widths: info >> 31 == 1, value, rest: rest.get(..extra)? })
    }
}

fn id(number: u32) -> TypeId {
    TypeId(length(number.into()))
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

impl BtfTypes {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let [MAGIC_AND_VERSION, header_size, types, types_size, strings, strings_size] =
            words(bytes.get(..24)?)[..]
        else {
            return None;
        };
        let section = |offset: u32, size: u32| {
            bytes::part(bytes, u64::from(header_size) + u64::from(offset), size.into())
        };
        let words = words(section(types, types_size)?);
        let (mut starts, mut next) = (Vec::new(), 0);
        while next < words.len() {
            starts.push(next);
            next += 3 + Type::at(&words, next)?.rest.len();
        }
        Some(Self { words, starts, strings: section(strings, strings_size)?.to_vec() })
    }

    fn get(&self, id: TypeId) -> Option<Type<'_>> {
        Type::at(&self.words, *self.starts.get(id.0.checked_sub(1)?)?)
    }

    fn string(&self, offset: u32) -> &[u8] {
        let rest = self.strings.get(length(offset.into())..).unwrap_or_default();
        rest.get(..NAME_LIMIT).unwrap_or(rest)
    }

    fn members(&self, of: &Type) -> Vec<Member> {
        let member = |&[name, member_type, bits]: &[u32; 3]| {
            let is_bit_field = of.has_widths && bits >> 24 != 0 || bits % 8 != 0;
            let name = bytes::text(self.string(name));
            (!is_bit_field).then(|| Member { name, offset: (bits / 8).into(), of: id(member_type) })
        };
        of.rest.as_chunks().0.iter().filter_map(member).collect()
    }
}

impl Types for BtfTypes {
    fn find(&self, name: &str) -> Option<TypeId> {
        let wanted = [name.as_bytes(), &[0]].concat();
        (1..=self.starts.len()).map(TypeId).find(|id| {
            self.get(*id).is_some_and(|found| {
                matches!(found.kind, kind::STRUCT | kind::ENUM)
                    && self.string(found.name).starts_with(&wanted)
            })
        })
    }

    fn shape(&self, mut next: TypeId) -> Option<Shape> {
        use kind::*;
        let mut count = 1_u64;
        for _ in 0..DEPTH_LIMIT {
            let found = self.get(next)?;
            let (size, members) = match (found.kind, found.rest) {
                (PTR, _) => (8, Vec::new()),
                (INT | ENUM | ENUM64 | FLOAT, _) => (found.value, Vec::new()),
                (STRUCT | UNION, _) => (found.value, self.members(&found)),
                (ARRAY, &[element, _, elements]) => {
                    (next, count) = (id(element), count.saturating_mul(elements.into()));
                    continue;
                }
                (TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG, _) => {
                    next = id(found.value);
                    continue;
                }
                _ => return None,
            };
            return Some(Shape { size: size.into(), count, members });
        }
        None
    }

    fn enumerators(&self, id: TypeId) -> Option<Vec<(String, u64)>> {
        let found = self.get(id).filter(|found| found.kind == kind::ENUM)?;
        let pair = |&[name, value]: &[u32; 2]| (bytes::text(self.string(name)), value.into());
        Some(found.rest.as_chunks().0.iter().map(pair).collect())
    }
}
