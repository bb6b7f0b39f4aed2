// SPDX-License-Identifier: MIT OR Apache-2.0

//! Directories that are being read.

use std::collections::HashMap;

use super::fuse::{Reply, Route, Status};

type Names = Vec<Box<[u8]>>;

/// For each open directory, the names that it had when the reading began.
#[derive(Default)]
pub struct Listings {
    open: HashMap<u64, Listing>,
    last_handle: u64,
}

#[derive(Default)]
pub struct Listing(Option<Names>);

impl Listings {
    pub fn open(&mut self) -> Reply {
        self.last_handle += 1;
        Reply::default().opened(self.last_handle, Route::Recached)
    }

    pub fn close(&mut self, handle: u64) -> Reply {
        self.open.remove(&handle);
        Reply::default()
    }

    /// Takes a listing out, to be put back.
    pub fn take(&mut self, handle: u64) -> Listing {
        self.open.remove(&handle).unwrap_or_default()
    }

    pub fn put(&mut self, handle: u64, listing: Listing) {
        self.open.insert(handle, listing);
    }
}

impl Listing {
    /// Whether reading at `offset` needs new names.
    pub fn starts_over(&self, offset: u64) -> bool {
        offset == 0 || self.0.is_none()
    }

    pub fn of(names: impl IntoIterator<Item = Box<[u8]>>) -> Self {
        Self(Some([&b"."[..], b".."].map(Box::from).into_iter().chain(names).collect()))
    }

    /// `dots` are the directory and its parent. `look_up` must count a lookup, and gives `None`
    /// for an entry that has gone.
    pub fn read(
        &self,
        (offset, length): (u64, u32),
        dots: [Status; 2],
        mut look_up: impl FnMut(&[u8]) -> Option<Status>,
    ) -> Reply {
        let mut reply = Reply(Vec::with_capacity(length as usize));
        let names = self.0.as_deref().unwrap_or_default();
        let first = usize::try_from(offset).map_or(names.len(), |first| first.min(names.len()));
        for (index, name) in (first..).zip(&names[first..]) {
            if !reply.has_room(name, length) {
                break;
            }
            if let Some(status) = dots.get(index).copied().or_else(|| look_up(name)) {
                reply = reply.listed(name, &status, index as u64 + 1);
            }
        }
        reply
    }
}
