// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding T-messages.

use rustix::fs::{Mode, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::{Errno, Result};

use super::fields::Fields;
use crate::limits::MAX_WALK;
use crate::name::Name;

/// A request, less the fields that the server has no use for. User and group ids are among
/// those: everything is done as the host user.
pub(crate) enum Request<'a> {
    Version { msize: u32, version: &'a [u8] },
    Attach { fid: u32, path: &'a [u8] },
    Flush,
    Walk { fid: u32, new_fid: u32, names: Vec<&'a [u8]> },
    Clunk { fid: u32 },
    Open { fid: u32, flags: u32 },
    Create { fid: u32, name: Name<'a>, flags: u32, mode: u32 },
    Read { fid: u32, offset: u64, count: u32 },
    Write { fid: u32, offset: u64, data: &'a [u8] },
    Fsync { fid: u32, data_only: bool },
    Lock { fid: u32 },
    GetLock { fid: u32, start: u64, length: u64, process: u32 },
    ReadDir { fid: u32, offset: u64, count: u32 },
    ReadLink { fid: u32 },
    GetAttr { fid: u32 },
    SetAttr { fid: u32, attributes: Attributes },
    StatFs { fid: u32 },
    MkDir { dir: u32, name: Name<'a>, mode: u32 },
    MkNod { dir: u32, name: Name<'a>, mode: u32 },
    Symlink { dir: u32, name: Name<'a>, target: &'a [u8] },
    Link { dir: u32, fid: u32, name: Name<'a> },
    Rename { fid: u32, dir: u32, name: Name<'a> },
    RenameAt { old_dir: u32, old_name: Name<'a>, dir: u32, name: Name<'a> },
    UnlinkAt { dir: u32, name: Name<'a>, flags: u32 },
    Remove { fid: u32 },
}

/// What a Tsetattr asks to change.
pub(crate) struct Attributes {
    pub mode: Option<Mode>,
    pub size: Option<u64>,
    pub times: Timestamps,
}

impl<'a> Request<'a> {
    /// Decodes a whole message, and returns it with its type number.
    pub fn decode(message: &'a [u8]) -> Result<(u8, Self)> {
        let mut fields = Fields(message);
        let (size, kind, _tag) = (fields.u32()?, fields.u8()?, fields.u16()?);
        if size as usize != message.len() {
            return Err(Errno::PROTO);
        }
        let request = Self::body(kind, &mut fields)?;
        if fields.0.is_empty() { Ok((kind, request)) } else { Err(Errno::PROTO) }
    }

    fn body(kind: u8, f: &mut Fields<'a>) -> Result<Self> {
        Ok(match kind {
            8 => Self::StatFs { fid: f.u32()? },
            12 => Self::Open { fid: f.u32()?, flags: f.u32()? },
            14 => {
                let (fid, name, flags, mode, _gid) =
                    (f.u32()?, f.name()?, f.u32()?, f.u32()?, f.u32()?);
                Self::Create { fid, name, flags, mode }
            }
            16 => {
                let (dir, name, target, _gid) = (f.u32()?, f.name()?, f.string()?, f.u32()?);
                Self::Symlink { dir, name, target }
            }
            18 => {
                let (dir, name, mode) = (f.u32()?, f.name()?, f.u32()?);
                let (_major, _minor, _gid) = (f.u32()?, f.u32()?, f.u32()?);
                Self::MkNod { dir, name, mode }
            }
            20 => Self::Rename { fid: f.u32()?, dir: f.u32()?, name: f.name()? },
            22 => Self::ReadLink { fid: f.u32()? },
            24 => {
                let (fid, _wanted) = (f.u32()?, f.u64()?);
                Self::GetAttr { fid }
            }
            26 => Self::SetAttr { fid: f.u32()?, attributes: Attributes::decode(f)? },
            40 => Self::ReadDir { fid: f.u32()?, offset: f.u64()?, count: f.u32()? },
            50 => Self::Fsync { fid: f.u32()?, data_only: f.u32()? != 0 },
            52 => {
                let (fid, _kind, _flags) = (f.u32()?, f.u8()?, f.u32()?);
                let (_start, _length, _process, _client) =
                    (f.u64()?, f.u64()?, f.u32()?, f.string()?);
                Self::Lock { fid }
            }
            54 => {
                let (fid, _kind) = (f.u32()?, f.u8()?);
                let (start, length, process, _client) = (f.u64()?, f.u64()?, f.u32()?, f.string()?);
                Self::GetLock { fid, start, length, process }
            }
            70 => Self::Link { dir: f.u32()?, fid: f.u32()?, name: f.name()? },
            72 => {
                let (dir, name, mode, _gid) = (f.u32()?, f.name()?, f.u32()?, f.u32()?);
                Self::MkDir { dir, name, mode }
            }
            74 => Self::RenameAt {
                old_dir: f.u32()?,
                old_name: f.name()?,
                dir: f.u32()?,
                name: f.name()?,
            },
            76 => Self::UnlinkAt { dir: f.u32()?, name: f.name()?, flags: f.u32()? },
            100 => Self::Version { msize: f.u32()?, version: f.string()? },
            104 => {
                let (fid, _auth_fid, _user, path, _uid) =
                    (f.u32()?, f.u32()?, f.string()?, f.string()?, f.u32()?);
                Self::Attach { fid, path }
            }
            108 => f.u16().map(|_old_tag| Self::Flush)?,
            110 => {
                let (fid, new_fid, count) = (f.u32()?, f.u32()?, f.u16()?);
                if usize::from(count) > MAX_WALK {
                    return Err(Errno::TOOBIG);
                }
                let names = (0..count).map(|_| f.string()).collect::<Result<_>>()?;
                Self::Walk { fid, new_fid, names }
            }
            116 => Self::Read { fid: f.u32()?, offset: f.u64()?, count: f.u32()? },
            118 => {
                let (fid, offset, count) = (f.u32()?, f.u64()?, f.u32()?);
                Self::Write { fid, offset, data: f.bytes(count as usize)? }
            }
            120 => Self::Clunk { fid: f.u32()? },
            122 => Self::Remove { fid: f.u32()? },
            // Txattrwalk and Txattrcreate end here on purpose: extended attributes carry
            // capabilities and ACLs.
            _ => return Err(Errno::OPNOTSUPP),
        })
    }
}

impl Attributes {
    const MODE: u32 = 1 << 0;
    const SIZE: u32 = 1 << 3;
    const ATIME: u32 = 1 << 4;
    const MTIME: u32 = 1 << 5;
    const ATIME_GIVEN: u32 = 1 << 7;
    const MTIME_GIVEN: u32 = 1 << 8;

    fn decode(f: &mut Fields) -> Result<Self> {
        let (valid, mode, _uid, _gid, size) = (f.u32()?, f.u32()?, f.u32()?, f.u32()?, f.u64()?);
        let has = |bit| valid & bit != 0;
        let mut time = |set, given| {
            let (seconds, nanoseconds) = (f.u64()?, f.u64()?);
            let (tv_sec, tv_nsec) = match (has(set), has(given)) {
                (false, _) => (0, UTIME_OMIT),
                (true, false) => (0, UTIME_NOW),
                _ if nanoseconds >= 1_000_000_000 => return Err(Errno::INVAL),
                _ => (seconds.cast_signed(), nanoseconds.cast_signed()),
            };
            Ok(Timespec { tv_sec, tv_nsec })
        };
        Ok(Self {
            mode: has(Self::MODE).then(|| Mode::from_raw_mode(mode & 0o7777)),
            size: has(Self::SIZE).then_some(size),
            times: Timestamps {
                last_access: time(Self::ATIME, Self::ATIME_GIVEN)?,
                last_modification: time(Self::MTIME, Self::MTIME_GIVEN)?,
            },
        })
    }
}
