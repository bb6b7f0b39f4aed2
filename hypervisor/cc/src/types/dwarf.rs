// SPDX-License-Identifier: MIT OR Apache-2.0

//! The types in an object file's DWARF.

use std::collections::{HashMap, HashSet};
use std::error::Error;

use gimli::{AttributeValue, DwTag, EndianSlice, SectionId, constants as dw};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The entries of its one unit, by offset.
pub struct Types(HashMap<usize, Entry>);

struct Entry {
    tag: DwTag,
    name: Option<String>,
    of: Option<usize>,
    children: Vec<usize>,
    is_bounded: bool,
    is_vector: bool,
    is_opaque: bool,
    is_bool: bool,
    /// In bytes.
    size: Option<usize>,
    /// Of a dimension.
    count: Option<usize>,
    /// Of a member.
    first_bit: Option<usize>,
    width: Option<usize>,
}

/// A member of a struct or union.
pub struct Member<'a> {
    pub of: Type<'a>,
    pub first_bit: Option<usize>,
    /// Of a bit-field.
    pub width: Option<usize>,
}

/// With no entry, it is `void`.
#[derive(Clone, Copy)]
pub struct Type<'a>(&'a Types, Option<usize>);

/// Strings are at offsets that only the linker would fill in.
fn relocated(elf: &ElfFile64<'_, LittleEndian>, id: SectionId) -> Result<Vec<u8>> {
    let Some(section) = elf.section_by_name(id.name()) else { return Ok(Vec::new()) };
    let mut bytes = section.data()?.to_vec();
    for (offset, relocation) in section.relocations().filter(|(_, it)| it.size() == 32) {
        let place = bytes.get_mut(offset.try_into()?..).and_then(|rest| rest.get_mut(..4));
        let place = place.ok_or("a relocation is out of range")?;
        place.copy_from_slice(&relocation.addend().to_le_bytes()[..4]);
    }
    Ok(bytes)
}

impl Types {
    pub fn read(object: &[u8]) -> Result<Self> {
        let elf = ElfFile64::parse(object)?;
        let sections = gimli::DwarfSections::load(|id| relocated(&elf, id))?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, gimli::LittleEndian));
        let mut all = HashMap::<usize, Entry>::new();
        let Some(header) = dwarf.units().next()? else { return Ok(Self(all)) };
        let unit = dwarf.unit(header)?;
        let (mut entries, mut parents, mut depth) = (unit.entries(), Vec::new(), 0usize);
        while let Some((step, entry)) = entries.next_dfs()? {
            let offset = entry.offset().0;
            depth = depth.saturating_add_signed(step);
            parents.truncate(depth);
            if let Some(parent) = parents.last().and_then(|parent| all.get_mut(parent)) {
                parent.children.push(offset);
            }
            parents.push(offset);
            let name = entry.attr_value(dw::DW_AT_name)?;
            let name = name.map(|name| dwarf.attr_string(&unit, name)).transpose()?;
            let has = |attribute| matches!(entry.attr(attribute), Ok(Some(_)));
            let number = |name| entry.attr(name).ok()??.udata_value()?.try_into().ok();
            let first_byte: Option<usize> = number(dw::DW_AT_data_member_location);
            let entry = Entry {
                tag: entry.tag(),
                name: name.map(|name| name.to_string_lossy().into()),
                of: match entry.attr_value(dw::DW_AT_type)? {
                    Some(AttributeValue::UnitRef(offset)) => Some(offset.0),
                    _ => None,
                },
                children: Vec::new(),
                is_bounded: has(dw::DW_AT_upper_bound) || has(dw::DW_AT_count),
                is_opaque: has(dw::DW_AT_declaration),
                is_vector: has(dw::DW_AT_GNU_vector),
                is_bool: entry.attr_value(dw::DW_AT_encoding)?
                    == Some(AttributeValue::Encoding(dw::DW_ATE_boolean)),
                size: number(dw::DW_AT_byte_size),
                count: number(dw::DW_AT_count),
                first_bit: number(dw::DW_AT_data_bit_offset).or(first_byte.map(|it| 8 * it)),
                width: number(dw::DW_AT_bit_size),
            };
            all.insert(offset, entry);
        }
        Ok(Self(all))
    }

    /// What the variable of this name points to.
    pub fn pointee(&self, variable: &str) -> Option<Type<'_>> {
        let entry = self.0.values().find(|entry| entry.name.as_deref() == Some(variable))?;
        Type(self, entry.of).pointee()
    }
}

impl<'a> Type<'a> {
    fn entry(self) -> Option<&'a Entry> {
        self.0.0.get(&self.1?)
    }

    /// This type, and each beneath its typedefs and qualifiers.
    fn layers(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |layer| match layer.entry()? {
            Entry {
                tag:
                    dw::DW_TAG_typedef
                    | dw::DW_TAG_const_type
                    | dw::DW_TAG_volatile_type
                    | dw::DW_TAG_restrict_type
                    | dw::DW_TAG_atomic_type,
                of,
                ..
            } => Some(Self(layer.0, *of)),
            _ => None,
        })
    }

    fn bare(self) -> Option<&'a Entry> {
        self.layers().last()?.entry()
    }

    fn bare_if(self, tag: DwTag) -> Option<&'a Entry> {
        self.bare().filter(|entry| entry.tag == tag && !entry.is_vector)
    }

    pub fn is_void(self) -> bool {
        self.bare().is_none()
    }

    pub fn is_opaque(self) -> bool {
        self.bare().is_some_and(|entry| entry.is_opaque)
    }

    pub fn is_bool(self) -> bool {
        self.bare().is_some_and(|entry| entry.is_bool)
    }

    pub fn is_union(self) -> bool {
        self.bare_if(dw::DW_TAG_union_type).is_some()
    }

    pub fn is_function(self) -> bool {
        self.bare_if(dw::DW_TAG_subroutine_type).is_some()
    }

    pub fn is_named(self, name: &str) -> bool {
        self.layers().filter_map(Self::entry).any(|entry| entry.name.as_deref() == Some(name))
    }

    pub fn pointee(self) -> Option<Self> {
        self.bare_if(dw::DW_TAG_pointer_type).map(|entry| Self(self.0, entry.of))
    }

    pub fn element(self) -> Option<Self> {
        self.bare_if(dw::DW_TAG_array_type).map(|entry| Self(self.0, entry.of))
    }

    pub fn lacks_size(self) -> bool {
        let first = self.bare_if(dw::DW_TAG_array_type).and_then(|array| array.children.first());
        first.is_some_and(|dimension| !self.0.0[dimension].is_bounded)
    }

    pub fn is_constant(self) -> bool {
        self.layers().filter_map(Self::entry).any(|entry| entry.tag == dw::DW_TAG_const_type)
            || self.element().is_some_and(Self::is_constant)
    }

    pub fn may_have_padding(self) -> bool {
        let name = self.bare_if(dw::DW_TAG_base_type).and_then(|base| base.name.as_ref());
        name.is_none_or(|name| name.contains("long double") || name.ends_with("64x"))
    }

    /// Of an array or a vector: its element, and how many there are in all its dimensions.
    pub fn elements(self) -> Option<(Self, usize)> {
        let array = self.bare().filter(|entry| entry.tag == dw::DW_TAG_array_type)?;
        let mut counts = array.children.iter().map(|dimension| self.0.0[dimension].count);
        Some((Self(self.0, array.of), counts.try_fold(1, |all: usize, it| all.checked_mul(it?))?))
    }

    pub fn members(self) -> Option<impl Iterator<Item = Member<'a>>> {
        let whole =
            self.bare_if(dw::DW_TAG_structure_type).or(self.bare_if(dw::DW_TAG_union_type))?;
        let members = whole.children.iter().map(move |at| &self.0.0[at]);
        Some(members.filter(|it| it.tag == dw::DW_TAG_member).map(move |it| Member {
            of: Self(self.0, it.of),
            first_bit: it.first_bit,
            width: it.width,
        }))
    }

    pub fn size(self) -> Option<usize> {
        let of_elements = || self.elements().and_then(|(it, count)| it.size()?.checked_mul(count));
        let size = self.bare()?.size.or_else(of_elements)?;
        // clang may round it up, and does not say so.
        let is_atomic =
            self.layers().filter_map(Self::entry).any(|it| it.tag == dw::DW_TAG_atomic_type);
        (!is_atomic || size.is_power_of_two()).then_some(size)
    }

    /// As C spells it, without qualifiers.
    pub fn name(self) -> Option<String> {
        let entry = self.layers().filter_map(Self::entry).find(|entry| entry.name.is_some())?;
        let tag = match entry.tag {
            dw::DW_TAG_structure_type => "struct ",
            dw::DW_TAG_union_type => "union ",
            dw::DW_TAG_enumeration_type => "enum ",
            _ => "",
        };
        Some(format!("{tag}{}", entry.name.as_ref()?))
    }

    /// Why a value called `path` cannot be copied, if it cannot.
    pub fn copy_error(self, path: &str) -> Option<String> {
        let (mut parts, mut seen) = (vec![(self, path.to_owned())], HashSet::new());
        while let Some((part, path)) = parts.pop() {
            if !seen.insert(part.1) {
                continue;
            } else if part.pointee().is_some() {
                return Some(format!(
                    "holds a pointer, `{path}`, which means nothing in another VM; \
                     hold an array or an index instead, or pass the data as a parameter with a size"
                ));
            } else if part.lacks_size() {
                return Some(format!(
                    "holds an array without a size, `{path}`; pass that as a parameter with a size"
                ));
            }
            parts.extend(part.element().map(|element| (element, format!("{path}[0]"))));
            let members = part.bare().into_iter().flat_map(|entry| entry.children.iter().rev());
            for member in members.map(|at| &self.0.0[at]).filter(|it| it.tag == dw::DW_TAG_member) {
                let name = member.name.as_ref().map(|name| format!(".{name}")).unwrap_or_default();
                parts.push((Self(self.0, member.of), format!("{path}{name}")));
            }
        }
        None
    }
}
