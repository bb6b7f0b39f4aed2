// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rule against kernel pointers in fastcall space.
//!
//! A process can put any number into its shared pages, and through a call's arguments into every
//! page that a function writes. It can guess a kernel address too: one page holds every place that
//! KASLR has for a symbol. So a word there is a violation only if no process could have guessed it.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{Collector, Rule};
use crate::bytes::{length, words};
use crate::fastcall::Process;
use crate::fastcall::layout::{DISPATCHER_RETURNS, TRAMPOLINE_RETURN};
use crate::{Error, Kernel, Mapping, PAGE_SIZE, Result, Role, TargetError, VirtAddr};

const CHUNK: u64 = 1 << 20;
/// Each takes a walk, and a process can fill its pages with things that look like pointers.
const LOOKUP_LIMIT: usize = 1 << 14;

pub struct Scanner<'a> {
    kernel: &'a Kernel<'a>,
    area: &'a RangeInclusive<u64>,
    return_addresses: Vec<VirtAddr>,
    /// Whether the kernel maps each page that a word has pointed into. A process's words have a map
    /// of their own, so that they cannot use up the lookups of the others.
    mapped: [HashMap<VirtAddr, bool>; 2],
}

impl<'a> Scanner<'a> {
    pub fn new(kernel: &'a Kernel<'a>, area: &'a RangeInclusive<u64>) -> Self {
        let in_image = DISPATCHER_RETURNS.iter().flat_map(|it| kernel.symbol(it));
        let return_addresses = in_image.chain(kernel.in_trampoline(TRAMPOLINE_RETURN)).collect();
        Self { kernel, area, return_addresses, mapped: Default::default() }
    }

    pub fn check(&mut self, process: &Process, results: &mut Collector) -> Result<()> {
        for mapping in process.mappings.iter().filter(|it| it.role != Some(Role::Mmio)) {
            let scanned = self.scan(process, mapping, results);
            let what = format_args!("process {}: {}", process.task.pid, mapping.describe());
            results.damage.tolerate(what, scanned)?;
        }
        Ok(())
    }

    fn scan(
        &mut self,
        process: &Process,
        mapping: &Mapping,
        results: &mut Collector,
    ) -> Result<()> {
        let rule = Rule::NoKernelPointers;
        // A page without a role may be a stack's alias, and breaks another rule in any case.
        let may_be_stack = matches!(mapping.role, Some(Role::Stack) | None);
        let (mut secrets, mut open_pages) = (None, HashMap::new());
        for offset in (0..mapping.size).step_by(length(CHUNK)) {
            let size = CHUNK.min(mapping.size - offset);
            let bytes = match self.kernel.target().read_bytes(mapping.frame.plus(offset), size) {
                // A device's memory need not be RAM.
                Err(TargetError::NoRam(_)) if mapping.role == Some(Role::Device) => continue,
                other => other?,
            };
            results.checked(rule, process, bytes.len() as u64 / 8, &mapping.tables);
            for (at, word) in (offset..).step_by(8).zip(words(&bytes).map(VirtAddr)) {
                if !self.is_in_kernel_half(word)
                    || may_be_stack && self.return_addresses.contains(&word)
                {
                    continue;
                }
                let at = mapping.start.plus(at);
                let is_open = match open_pages.get(&(at.0 / PAGE_SIZE)) {
                    Some(is_open) => *is_open,
                    None => self.is_open(process, mapping, at)?,
                };
                open_pages.insert(at.0 / PAGE_SIZE, is_open);
                let secrets = secrets.get_or_insert_with(|| self.secrets(process, mapping));
                let may_be_data = is_open && !secrets.contains(&word);
                if !self.is_mapped(word, may_be_data)? {
                    continue;
                }
                let name = self.kernel.label(word).map(|name| format!(" ({name})"));
                let detail =
                    format!("{} holds {word}{}", mapping.describe(), name.unwrap_or_default());
                match may_be_data {
                    true => results.suspected(process, at, &mapping.tables, detail),
                    false => results.violated(rule, process, at, &mapping.tables, detail),
                }
            }
        }
        Ok(())
    }

    /// Whether data of a process can have reached the page at `address`.
    fn is_open(&self, process: &Process, mapping: &Mapping, address: VirtAddr) -> Result<bool> {
        match mapping.role {
            Some(Role::Shared | Role::Device) => return Ok(true),
            Some(Role::Table | Role::Text) => return Ok(false),
            _ if !process.is_settled() => return Ok(true),
            _ => {}
        }
        // The kernel writes through its direct map, which leaves this entry clean.
        let holder = process.tables.iter().rfind(|(pgd, _)| mapping.tables.contains(pgd));
        let (_, tables) = holder.ok_or(Error::Unmapped(address))?;
        let mut leaf = 0;
        tables.walk(self.kernel.target(), address, |_, entry| leaf = entry)?;
        Ok(tables.is_dirty(leaf) && process.has_called(self.kernel)?)
    }

    /// The addresses that a provider is likeliest to leak: the process's task and `mm`, and the
    /// kernel's own view of the fastcall's regions. To guess one takes both the random place of the
    /// direct map and the frame.
    fn secrets(&self, process: &Process, mapping: &Mapping) -> Vec<VirtAddr> {
        let Some(base) = self.kernel.random_direct_map() else { return Vec::new() };
        let own =
            process.mappings.iter().filter(|it| it.index.is_some() && it.index == mapping.index);
        let own = own.filter(|it| !it.role.as_ref().is_some_and(Role::is_device));
        own.map(|it| base.plus(it.frame.0)).chain([process.task.address, process.mm]).collect()
    }

    fn is_in_kernel_half(&self, word: VirtAddr) -> bool {
        word.0 >> 63 == 1
            && self.kernel.tables().canonical(word.0) == word
            && !self.area.contains(&word.0)
    }

    /// An error number is in the kernel's half too, so only what the kernel maps counts.
    fn is_mapped(&mut self, word: VirtAddr, may_be_data: bool) -> Result<bool> {
        let known = &mut self.mapped[usize::from(may_be_data)];
        if let Some(mapped) = known.get(&word.page()) {
            return Ok(*mapped);
        }
        if known.len() >= LOOKUP_LIMIT {
            let error = Error::Damaged(format!("gave up after {LOOKUP_LIMIT} possible pointers"));
            return if may_be_data { Ok(false) } else { Err(error) };
        }
        let mapped = match self.kernel.translate(word) {
            Err(Error::Unmapped(_)) => false,
            other => other.map(|_| true)?,
        };
        known.insert(word.page(), mapped);
        Ok(mapped)
    }
}
