// SPDX-License-Identifier: MIT OR Apache-2.0

//! VMCOREINFO: the page of text in which a kernel says where its essentials are.

use crate::arch::IMAGE_AREA;
use crate::bytes::{self, length};
use crate::{Error, PAGE_BYTES, PageTables, PhysAddr, PhysicalMemory, Result, VirtAddr};

const CHUNK: u64 = 1 << 20;
/// A file in the guest's page cache can start in the same way, but few will.
const CANDIDATE_LIMIT: usize = 16;

pub struct VmcoreInfo(String);

impl VmcoreInfo {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes::text(bytes))
    }

    /// Scans RAM up to the first one that `accept` takes. Nothing says where it is.
    pub fn search<T>(
        memory: &dyn PhysicalMemory,
        accept: impl Fn(&Self) -> Result<T>,
    ) -> Result<T> {
        let mut failures = Vec::new();
        for range in memory.ram() {
            for start in range.clone().step_by(length(CHUNK)) {
                let bytes = memory.read_bytes(PhysAddr(start), CHUNK.min(range.end - start))?;
                for page in bytes.chunks(PAGE_BYTES).filter(|page| page.starts_with(b"OSRELEASE="))
                {
                    match accept(&Self::new(page)) {
                        Err(error) if failures.len() < CANDIDATE_LIMIT => failures.push(error),
                        result => return result,
                    }
                }
            }
        }
        Err(failures.into_iter().next().unwrap_or_else(|| {
            Error::NoKernel("there is no VMCOREINFO; give its vmlinux with --vmlinux".into())
        }))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    fn value<T>(&self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        self.text(key).and_then(parse).ok_or_else(|| {
            Error::NoKernel(format!("VMCOREINFO has no {key}; give its vmlinux with --vmlinux"))
        })
    }

    pub fn hex(&self, key: &str) -> Result<u64> {
        self.value(key, |text| u64::from_str_radix(text, 16).ok())
    }

    pub fn symbol(&self, name: &str) -> Result<VirtAddr> {
        self.hex(&format!("SYMBOL({name})")).map(VirtAddr)
    }

    pub fn build_id(&self) -> Result<Vec<u8>> {
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let bytes = |text: &str| text.as_bytes().chunks(2).map(byte).collect::<Option<Vec<_>>>();
        self.value("BUILD-ID", |text| bytes(text).filter(|id| !id.is_empty()))
    }

    pub fn tables(&self) -> Result<PageTables> {
        let prefixed = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        if let Ok(offset) = self.value("NUMBER(kimage_voffset)", prefixed) {
            let root = self.symbol("swapper_pg_dir")?.0.wrapping_sub(offset);
            return Ok(PageTables::of_arm64_kernel(PhysAddr(root)));
        }
        let number = |name| self.value(&format!("NUMBER({name})"), |text| text.parse::<i64>().ok());
        let root = self.symbol("init_top_pgt")?.0.wrapping_sub(IMAGE_AREA);
        let root = root.wrapping_add_signed(number("phys_base")?);
        Ok(PageTables::new(root, number("pgtable_l5_enabled")? != 0))
    }
}
