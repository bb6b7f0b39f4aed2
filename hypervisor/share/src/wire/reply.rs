// SPDX-License-Identifier: MIT OR Apache-2.0
//! Encoding R-messages.

use rustix::io::{Errno, Result};

use super::HEADER;
use crate::qid::Qid;

const RLERROR: u8 = 7;

/// A reply under construction, with room left for its header.
pub(crate) struct Reply(Vec<u8>);

impl Reply {
    pub fn new() -> Self {
        let mut bytes = Vec::with_capacity(160);
        bytes.resize(HEADER, 0);
        Self(bytes)
    }

    pub fn error(tag: u16, errno: Errno) -> Vec<u8> {
        let mut reply = Self::new();
        reply.u32(errno.raw_os_error().cast_unsigned());
        reply.finish(RLERROR, tag)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u8(&mut self, value: u8) -> &mut Self {
        self.put(&[value])
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.put(&value.to_le_bytes())
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.put(&value.to_le_bytes())
    }

    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.put(&value.to_le_bytes())
    }

    /// A byte count, which the message size keeps far below 32 bits.
    pub fn count(&mut self, value: usize) -> &mut Self {
        self.put(&count_bytes(value))
    }

    pub fn qid(&mut self, qid: Qid) -> &mut Self {
        self.u8(qid.kind).u32(qid.version).u64(qid.path)
    }

    pub fn string(&mut self, value: &[u8]) -> Result<()> {
        self.u16(value.len().try_into().map_err(|_| Errno::NAMETOOLONG)?).put(value);
        Ok(())
    }

    /// Appends whatever `fill` appends, after a count of its bytes.
    pub fn counted(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let start = self.count(0).size();
        fill(self)?;
        let count = count_bytes(self.size() - start);
        self.0[start - count.len()..start].copy_from_slice(&count);
        Ok(())
    }

    /// Lets `read` put up to `limit` bytes straight into the reply.
    pub fn read(
        &mut self,
        limit: usize,
        read: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<()> {
        let start = self.size();
        self.0.resize(start + limit, 0);
        let count = read(&mut self.0[start..])?;
        self.0.truncate(start + count);
        Ok(())
    }

    pub fn finish(mut self, kind: u8, tag: u16) -> Vec<u8> {
        let size = count_bytes(self.size());
        self.0[..4].copy_from_slice(&size);
        self.0[4] = kind;
        self.0[5..HEADER].copy_from_slice(&tag.to_le_bytes());
        self.0
    }
}

fn count_bytes(count: usize) -> [u8; 4] {
    u32::try_from(count).unwrap_or(u32::MAX).to_le_bytes()
}
