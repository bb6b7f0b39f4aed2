// SPDX-License-Identifier: MIT OR Apache-2.0
//! An encoder that shares no code with the server's, with the numbers of Linux's `9p.h`.

pub const STATFS: u8 = 8;
pub const LOPEN: u8 = 12;
pub const LCREATE: u8 = 14;
pub const SYMLINK: u8 = 16;
pub const MKNOD: u8 = 18;
pub const RENAME: u8 = 20;
pub const READLINK: u8 = 22;
pub const GETATTR: u8 = 24;
pub const SETATTR: u8 = 26;
pub const XATTRWALK: u8 = 30;
pub const XATTRCREATE: u8 = 32;
pub const READDIR: u8 = 40;
pub const FSYNC: u8 = 50;
pub const LOCK: u8 = 52;
pub const GETLOCK: u8 = 54;
pub const LINK: u8 = 70;
pub const MKDIR: u8 = 72;
pub const RENAMEAT: u8 = 74;
pub const UNLINKAT: u8 = 76;
pub const VERSION: u8 = 100;
pub const ATTACH: u8 = 104;
pub const FLUSH: u8 = 108;
pub const WALK: u8 = 110;
pub const READ: u8 = 116;
pub const WRITE: u8 = 118;
pub const CLUNK: u8 = 120;
pub const REMOVE: u8 = 122;
pub const RLERROR: u8 = 7;

pub const RDONLY: u32 = 0;
pub const WRONLY: u32 = 1;
pub const RDWR: u32 = 2;
pub const EXCL: u32 = 0o200;
pub const TRUNC: u32 = 0o1000;
pub const APPEND: u32 = 0o2000;
pub const REMOVEDIR: u32 = 0x200;

pub const SET_MODE: u32 = 0x1;
pub const SET_OWNER: u32 = 0x6;
pub const SET_SIZE: u32 = 0x8;
pub const SET_MTIME: u32 = 0x120;

pub const TAG: u16 = 0x1234;

/// A T-message, whose size field is kept right as it grows.
#[derive(Clone, Debug)]
pub struct Message(pub Vec<u8>);

pub fn t(kind: u8) -> Message {
    Message(vec![0, 0, 0, 0, kind]).u16(TAG)
}

impl Message {
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        let size = u32::try_from(self.0.len()).unwrap();
        self.0[..4].copy_from_slice(&size.to_le_bytes());
        self
    }

    pub fn u16(self, value: u16) -> Self {
        self.raw(&value.to_le_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.raw(&value.to_le_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.raw(&value.to_le_bytes())
    }

    pub fn str(self, value: impl AsRef<[u8]>) -> Self {
        self.u16(value.as_ref().len().try_into().unwrap()).raw(value.as_ref())
    }
}

pub fn version(msize: u32) -> Message {
    t(VERSION).u32(msize).str("9P2000.L")
}

pub fn attach(fid: u32, path: impl AsRef<[u8]>) -> Message {
    t(ATTACH).u32(fid).u32(u32::MAX).str("root").str(path).u32(0)
}

pub fn walk(fid: u32, new_fid: u32, names: &[impl AsRef<[u8]>]) -> Message {
    let start = t(WALK).u32(fid).u32(new_fid).u16(names.len().try_into().unwrap());
    names.iter().fold(start, Message::str)
}

pub fn write(fid: u32, offset: u64, data: &[u8]) -> Message {
    t(WRITE).u32(fid).u64(offset).u32(data.len().try_into().unwrap()).raw(data)
}

/// Puts `value` in every field, for `valid` to choose from.
pub fn setattr(fid: u32, valid: u32, value: u32) -> Message {
    let ids = t(SETATTR).u32(fid).u32(valid).u32(value).u32(value).u32(value);
    ids.u64(value.into()).u64(value.into()).u64(0).u64(value.into()).u64(0)
}

/// The unread rest of a reply.
#[derive(Debug, PartialEq)]
pub struct Body(pub std::collections::VecDeque<u8>);

impl Body {
    pub fn take(&mut self, count: usize) -> Vec<u8> {
        self.0.drain(..count).collect()
    }

    pub fn number(&mut self, size: usize) -> u64 {
        self.take(size).iter().rev().fold(0, |value, &byte| (value << 8) | u64::from(byte))
    }

    /// A string or data, after a length of `size` bytes.
    pub fn counted(&mut self, size: usize) -> Vec<u8> {
        let length = self.number(size);
        self.take(length.try_into().unwrap())
    }
}
