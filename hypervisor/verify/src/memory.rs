// SPDX-License-Identifier: MIT OR Apache-2.0

//! A function's variables, and the regions that hold them.

use std::collections::{BTreeMap, BTreeSet};

use fastcall::abi::{FASTCALL_VERIFIED_NAME_LEN, FASTCALL_VERIFIED_REGIONS};
use serde::Serialize;

use crate::error::{Flaw, flaw};
use crate::source::{self, Line};
use crate::terms::{Register, Terms};

const VARIABLES_MAX: usize = 1024;
const REGION_MAX: u64 = 256 << 10;
/// The bytes of all local variables that are not kept in registers.
pub const LOCALS_MAX: u32 = 2048;
/// The numbers of two regions.
pub const STACK: usize = 0;
const PRIVATE: usize = 1;
/// Where `FASTCALL_CONSTANT` puts a variable.
const SETTABLE: &str = ".rodata.fastcall";

pub type ObjectId = usize;

/// What a region is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// The function's frame.
    Stack,
    /// All ordinary variables and constants.
    Private,
    /// Written by the process alone.
    Input,
    /// Written by the function alone.
    Output,
    /// Written by both.
    Shared,
    /// Device registers.
    Mmio,
}

impl Kind {
    /// As JSON has it.
    pub fn name(self) -> &'static str {
        ["stack", "private", "input", "output", "shared", "mmio"][self as usize]
    }
}

pub struct Region {
    pub name: String,
    pub kind: Kind,
    /// What it starts with.
    pub bytes: Vec<u8>,
    pub address: Option<u64>,
    pub registers: Vec<Register>,
}

/// A global or local variable, or a literal.
pub struct Object {
    /// For messages.
    pub title: String,
    pub region: usize,
    /// Its offset there, a multiple of 8.
    pub start: u32,
    pub size: u32,
    pub is_writable: bool,
    /// The pointers in a constant: at which offset, and to which byte of which object.
    pub pointers: BTreeMap<u32, (ObjectId, i64)>,
    pub line: Line,
}

/// An integer type, or an array of one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Integer {
    pub size: usize,
    pub is_signed: bool,
    pub is_bool: bool,
    pub is_volatile: bool,
}

/// A global variable as a file has it.
pub struct Declared<'a> {
    /// Empty for a literal.
    pub name: String,
    pub section: &'a str,
    pub size: u64,
    pub integer: Option<Integer>,
}

pub struct Memory {
    pub regions: Vec<Region>,
    pub objects: Vec<Object>,
    /// The variables that a policy may set.
    settable: BTreeMap<String, (ObjectId, Integer)>,
}

/// What a pointer to the start of a region holds.
///
/// A function never has an address. Its pointers are these numbers, and each access goes by the one
/// region that it was shown to reach. So there is no address to leak, and no number leads elsewhere.
pub fn origin(region: usize) -> i64 {
    i64::try_from((region + 1) << 24).expect("regions are few")
}

impl Declared<'_> {
    pub fn is_constant(&self) -> bool {
        self.section.starts_with(".rodata")
    }

    fn kind(&self) -> Result<Kind, Flaw> {
        Ok(match self.section {
            "fastcall.input" => Kind::Input,
            "fastcall.output" => Kind::Output,
            "fastcall.shared" => Kind::Shared,
            "fastcall.mmio" => Kind::Mmio,
            ".data" | ".bss" => Kind::Private,
            _ if self.is_constant() => Kind::Private,
            other => {
                return Err(flaw!(Language, "`{}` is in the unknown section {other}", self.name));
            }
        })
    }
}

impl Region {
    fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind, bytes: Vec::new(), address: None, registers: Vec::new() }
    }
}

impl Object {
    pub fn is_local(&self) -> bool {
        self.region == STACK
    }

    /// Whether its bytes can never change.
    pub fn is_constant(&self) -> bool {
        self.region == PRIVATE && !self.is_writable
    }

    /// Whether only the function can change it.
    pub fn is_private(&self) -> bool {
        self.region <= PRIVATE
    }

    /// What a pointer to it holds.
    pub fn pointer(&self) -> i64 {
        origin(self.region) + i64::from(self.start)
    }
}

impl Memory {
    pub fn new() -> Self {
        let regions =
            vec![Region::new("stack", Kind::Stack), Region::new("private", Kind::Private)];
        Self { regions, objects: Vec::new(), settable: BTreeMap::new() }
    }

    /// It starts as zeros. All of them come before the first local variable.
    pub fn add_global(&mut self, it: &Declared<'_>) -> Result<ObjectId, Flaw> {
        let (name, kind) = (&it.name, it.kind()?);
        if self.objects.len() >= VARIABLES_MAX {
            return Err(too_many(VARIABLES_MAX, "variables"));
        } else if kind != Kind::Private {
            if it.size == 0 {
                return Err(flaw!(Language, "the region `{name}` must have a size"));
            } else if self.regions.len() > FASTCALL_VERIFIED_REGIONS {
                return Err(too_many(FASTCALL_VERIFIED_REGIONS - 1, "regions"));
            }
            check_name(name)?;
            self.regions.push(Region::new(name, kind));
        }
        let region = if kind == Kind::Private { PRIVATE } else { self.regions.len() - 1 };
        let bytes = &mut self.regions[region].bytes;
        let start = bytes.len().next_multiple_of(8);
        let end = it.size.checked_add(start as u64).filter(|&end| end <= REGION_MAX);
        let (Ok(start), Some(Ok(end))) = (start.try_into(), end.map(u32::try_from)) else {
            return Err(flaw!(Size, "`{name}` takes its region beyond {} KiB", REGION_MAX >> 10));
        };
        bytes.resize(end as usize, 0);
        let title = if name.is_empty() { "a literal".into() } else { format!("`{name}`") };
        let is_writable = !it.is_constant() && kind != Kind::Input;
        let (size, pointers) = (end - start, BTreeMap::new());
        self.objects.push(Object { title, region, start, size, is_writable, pointers, line: 0 });
        let id = self.objects.len() - 1;
        let integer = it.integer.filter(|integer| integer.is_volatile && it.section == SETTABLE);
        self.settable.extend(integer.map(|integer| (name.clone(), (id, integer))));
        Ok(id)
    }

    /// Gives some bytes of a global variable their initial value.
    pub fn initialise(&mut self, id: ObjectId, offset: u64, bytes: &[u8]) -> Result<(), Flaw> {
        let Object { title, region, start, size, .. } = &self.objects[id];
        if *region != PRIVATE && bytes.iter().any(|&byte| byte != 0) {
            return Err(flaw!(Language, "the region {title} must have no initial value"));
        }
        let own = &mut self.regions[*region].bytes[*start as usize..][..*size as usize];
        let place = usize::try_from(offset).ok().and_then(|it| own.get_mut(it..));
        let place = place.and_then(|it| it.get_mut(..bytes.len()));
        place
            .ok_or_else(|| flaw!(Size, "{title} is smaller than its value"))?
            .copy_from_slice(bytes);
        Ok(())
    }

    /// It has no place until [`Self::lay_out_stack`].
    pub fn add_local(&mut self, title: String, size: u64, line: Line) -> ObjectId {
        let (size, pointers) = (u32::try_from(size).unwrap_or(u32::MAX), BTreeMap::new());
        let (region, start, is_writable) = (STACK, 0, true);
        self.objects.push(Object { title, region, start, size, is_writable, pointers, line });
        self.objects.len() - 1
    }

    /// Places those of these objects that are local. The largest comes first, so that the others lie
    /// within the reach of its mask.
    pub fn lay_out_stack(&mut self, used: &BTreeSet<ObjectId>) -> source::Result<()> {
        let mut locals: Vec<_> =
            used.iter().copied().filter(|&it| self.objects[it].is_local()).collect();
        locals.sort_by_key(|&it| std::cmp::Reverse(self.objects[it].size));
        let mut end = 0u32;
        for &id in &locals {
            let object = &mut self.objects[id];
            object.start = end.next_multiple_of(8);
            end = object.start.saturating_add(object.size);
            if end > LOCALS_MAX {
                let Object { title, line, .. } = &self.objects[locals[0]];
                let excess = format!("its local variables take more than {LOCALS_MAX} bytes");
                return Err((*line, flaw!(Stack, "{excess}; make {title} static")));
            }
        }
        self.regions[STACK].bytes.resize(end as usize, 0);
        Ok(())
    }

    /// Sets constants, and places MMIO regions.
    pub fn apply(&mut self, terms: &Terms) -> Result<(), String> {
        for (name, values) in &terms.constants {
            self.set(name, values)?;
        }
        for (name, window) in &terms.regions {
            let region =
                self.regions.iter_mut().find(|it| it.name == *name && it.kind == Kind::Mmio);
            let region = region.ok_or(format!("it has no FASTCALL_MMIO variable `{name}`"))?;
            window.check(region.bytes.len()).map_err(|problem| format!("`{name}`: {problem}"))?;
            (region.address, region.registers) = (Some(window.address), window.registers.clone());
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, values: &[i128]) -> Result<(), String> {
        let Some(&(id, integer)) = self.settable.get(name) else {
            let names: Vec<_> = self.settable.keys().map(String::as_str).collect();
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(format!("it has no FASTCALL_CONSTANT `{name}`; it has {known}"));
        };
        let Object { start, size, .. } = self.objects[id];
        let bytes = &mut self.regions[PRIVATE].bytes[start as usize..][..size as usize];
        let room = bytes.len() / integer.size;
        let count = if integer.is_bool { 2 } else { 1i128 << (8 * integer.size) };
        let least = if integer.is_signed { -count / 2 } else { 0 };
        let most = least + count - 1;
        if values.len() > room {
            return Err(format!("`{name}` has room for {room}, not for {} values", values.len()));
        }
        bytes.fill(0);
        for (place, value) in bytes.chunks_exact_mut(integer.size).zip(values) {
            if !(least..=most).contains(value) {
                return Err(format!("`{name}` holds {least} to {most}, not {value}"));
            }
            place.copy_from_slice(&value.to_le_bytes()[..integer.size]);
        }
        Ok(())
    }

    pub fn kind(&self, id: ObjectId) -> Kind {
        self.regions[self.objects[id].region].kind
    }

    /// What some bytes of a global variable start as, if they are within it.
    pub fn initial(&self, id: ObjectId, offset: i64, size: u32) -> Option<u64> {
        let object = &self.objects[id];
        let own = self.regions[object.region].bytes.get(object.start as usize..)?;
        let own = own.get(..object.size as usize)?.get(usize::try_from(offset).ok()?..)?;
        Some(own.get(..size as usize)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

fn too_many(limit: usize, what: &str) -> Flaw {
    flaw!(Size, "it has more than {limit} {what}; gather some in a struct")
}

/// Names appear in /proc and in the kernel's log.
pub fn check_name(name: &str) -> Result<(), Flaw> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if is_plain && (1..FASTCALL_VERIFIED_NAME_LEN).contains(&name.len()) {
        return Ok(());
    }
    let limit = FASTCALL_VERIFIED_NAME_LEN - 1;
    Err(flaw!(
        Size,
        "the name `{name:.80}` must be 1 to {limit} ASCII letters, digits, `_`, `-` or `.`"
    ))
}
