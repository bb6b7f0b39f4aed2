// SPDX-License-Identifier: MIT OR Apache-2.0

//! C types, as far as they say where arrays and pointers are.

use std::collections::HashMap;

use gimli::{
    AttributeValue, DebuggingInformationEntry, DwAt, EntriesTreeNode, Reader as _, UnitRef,
};

use super::Reader;

/// How deeply types may nest. DWARF could make one contain itself.
pub const DEPTH_MAX: usize = 32;
/// No region is larger, and below this no arithmetic on sizes overflows.
const SIZE_MAX: u64 = 1 << 30;

pub type Unit<'a> = UnitRef<'a, Reader>;
pub type Entry<'a, 'b> = DebuggingInformationEntry<'a, 'b, Reader>;
pub type Node<'a, 'b, 'c> = EntriesTreeNode<'a, 'b, 'c, Reader>;

/// The offset of its entry in `.debug_info`.
pub type TypeId = usize;

/// A part of a struct or a union, or a variable in a stack frame or among the constant data.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub offset: i64,
    pub of: TypeId,
}

#[derive(Debug)]
pub enum Type {
    /// A typedef or a qualifier.
    Alias(TypeId),
    Scalar(u64),
    Pointer(Option<TypeId>),
    /// A flexible array has no count.
    Array {
        element: TypeId,
        count: Option<u64>,
    },
    Record {
        size: u64,
        members: Vec<Member>,
    },
}

#[derive(Default)]
pub struct Types(pub HashMap<TypeId, Type>);

impl Types {
    /// Never an alias.
    pub fn get(&self, id: TypeId) -> Option<&Type> {
        let follow = |it: &&Type| if let Type::Alias(id) = it { self.0.get(id) } else { None };
        let mut chain = std::iter::successors(self.0.get(&id), follow).take(DEPTH_MAX);
        chain.find(|it| !matches!(it, Type::Alias(_)))
    }

    /// 0 if it is not known.
    pub fn size(&self, mut id: TypeId) -> i64 {
        let mut count = 1_u64;
        for _ in 0..DEPTH_MAX {
            let size = match self.get(id) {
                Some(Type::Scalar(size) | Type::Record { size, .. }) => *size,
                Some(Type::Pointer(_)) => 8,
                Some(&Type::Array { element, count: Some(own) }) => {
                    (id, count) = (element, count.saturating_mul(own));
                    continue;
                }
                _ => 0,
            };
            return Some(size.saturating_mul(count))
                .filter(|&it| it <= SIZE_MAX)
                .unwrap_or(0)
                .cast_signed();
        }
        0
    }

    /// Whether it has members or elements.
    pub fn is_aggregate(&self, id: TypeId) -> bool {
        match self.get(id) {
            Some(Type::Record { members, .. }) => !members.is_empty(),
            other => matches!(other, Some(Type::Array { .. })),
        }
    }

    /// Whether it ends with an array that has no count.
    pub fn is_flexible(&self, id: TypeId) -> bool {
        let last = |id: &TypeId| match self.get(*id)? {
            Type::Record { members, .. } => Some(members.last()?.of),
            _ => None,
        };
        let innermost = std::iter::successors(Some(id), last).take(DEPTH_MAX).last();
        matches!(innermost.and_then(|id| self.get(id)), Some(Type::Array { count: None, .. }))
    }

    /// What the pointer leads to that lies at `offset` in an array of `id`. In a union it could be
    /// any of several, so that gives `None`.
    pub fn pointee_at(&self, mut id: TypeId, mut offset: i64) -> Option<TypeId> {
        for _ in 0..DEPTH_MAX {
            if !self.is_flexible(id) {
                offset = offset.checked_rem_euclid(self.size(id))?;
            }
            match self.get(id)? {
                Type::Pointer(pointee) => return pointee.filter(|_| offset == 0),
                Type::Array { element, .. } => id = *element,
                Type::Record { members, .. } => {
                    let mut holders = members.iter().filter(|it| {
                        offset >= it.offset
                            && (offset - it.offset < self.size(it.of) || self.is_flexible(it.of))
                    });
                    let member = holders.next().filter(|_| holders.next().is_none())?;
                    (id, offset) = (member.of, offset - member.offset);
                }
                _ => return None,
            }
        }
        None
    }

    pub(super) fn add(&mut self, unit: Unit) -> gimli::Result<()> {
        self.add_tree(unit, unit.entries_tree(None)?.root()?, 0)
    }

    fn add_tree(&mut self, unit: Unit, node: Node, depth: usize) -> gimli::Result<()> {
        let entry = node.entry();
        let (id, tag, inner) = (id_of(unit, entry), entry.tag(), type_of(unit, entry));
        let size = number(entry, gimli::DW_AT_byte_size).unwrap_or(0);
        let (mut members, mut dimensions) = (Vec::new(), Vec::new());
        let mut children = node.children();
        while let Some(child) = children.next()?.filter(|_| depth < DEPTH_MAX) {
            let entry = child.entry();
            match entry.tag() {
                gimli::DW_TAG_member if number(entry, gimli::DW_AT_bit_size).is_none() => {
                    let offset = number(entry, gimli::DW_AT_data_member_location).unwrap_or(0);
                    members.extend(member(unit, entry, offset.min(SIZE_MAX).cast_signed()));
                }
                gimli::DW_TAG_subrange_type => {
                    let bound =
                        number(entry, gimli::DW_AT_upper_bound).map(|it| it.wrapping_add(1));
                    let count = number(entry, gimli::DW_AT_count).or(bound);
                    dimensions
                        .push((id_of(unit, entry), count.filter(|it| (1..=SIZE_MAX).contains(it))));
                }
                _ => self.add_tree(unit, child, depth + 1)?,
            }
        }
        let described = match tag {
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => Some(Type::Scalar(size)),
            gimli::DW_TAG_pointer_type => Some(Type::Pointer(inner)),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {
                Some(Type::Record { size, members })
            }
            // Each dimension is a type of its own, under the ID of its entry.
            gimli::DW_TAG_array_type => inner.map(|inner| {
                Type::Alias(dimensions.into_iter().rfold(inner, |element, (id, count)| {
                    self.0.insert(id, Type::Array { element, count });
                    id
                }))
            }),
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => inner.map(Type::Alias),
            _ => None,
        };
        self.0.extend(described.map(|it| (id, it)));
        Ok(())
    }
}

fn id_of(unit: Unit, entry: &Entry) -> TypeId {
    entry.offset().to_debug_info_offset(&unit.header).map_or(0, |it| it.0)
}

fn number(entry: &Entry, name: DwAt) -> Option<u64> {
    entry.attr_value(name).ok()??.udata_value()
}

/// An inlined variable has its name and type in its abstract origin.
fn inherited(unit: Unit, entry: &Entry, name: DwAt) -> Option<AttributeValue<Reader>> {
    let mut entry = unit.entry(entry.offset()).ok()?;
    for _ in 0..DEPTH_MAX {
        if let Some(value) = entry.attr_value(name).ok()? {
            return Some(value);
        }
        let AttributeValue::UnitRef(origin) =
            entry.attr_value(gimli::DW_AT_abstract_origin).ok()??
        else {
            return None;
        };
        entry = unit.entry(origin).ok()?;
    }
    None
}

pub fn type_of(unit: Unit, entry: &Entry) -> Option<TypeId> {
    match inherited(unit, entry, gimli::DW_AT_type)? {
        AttributeValue::UnitRef(offset) => Some(offset.to_debug_info_offset(&unit.header)?.0),
        AttributeValue::DebugInfoRef(offset) => Some(offset.0),
        _ => None,
    }
}

pub fn member(unit: Unit, entry: &Entry, offset: i64) -> Option<Member> {
    let name = inherited(unit, entry, gimli::DW_AT_name).and_then(|it| unit.attr_string(it).ok());
    let name = name.and_then(|it| Some(it.to_string_lossy().ok()?.into_owned()));
    Some(Member { name: name.unwrap_or_default(), offset, of: type_of(unit, entry)? })
}
