// SPDX-License-Identifier: MIT OR Apache-2.0

//! A vector whose layout both sides know.

use core::ops::{Deref, DerefMut};

/// Up to `N` items. All zeros is an empty one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct List<T, const N: usize> {
    /// The host may have written any number here.
    length: usize,
    items: [T; N],
}

impl<T: Copy, const N: usize> List<T, N> {
    /// Where the items start.
    pub const ITEMS_OFFSET: usize = core::mem::offset_of!(Self, items);

    /// An empty one.
    pub const fn new(filler: T) -> Self {
        Self { length: 0, items: [filler; N] }
    }

    /// Drops all but the first `length` items.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Replaces the items with as many of `items` as fit.
    pub fn assign(&mut self, items: &[T]) {
        self.length = items.len().min(N);
        self.items[..self.length].copy_from_slice(&items[..self.length]);
    }

    /// Does nothing if it is full.
    pub fn insert(&mut self, index: usize, item: T) {
        if self.length < N && index <= self.length {
            self.items.copy_within(index..self.length, index + 1);
            self.items[index] = item;
            self.length += 1;
        }
    }

    /// Does nothing if it is full.
    pub fn push(&mut self, item: T) {
        self.insert(self.length, item);
    }

    /// Does nothing if there is no such item.
    pub fn remove(&mut self, index: usize) {
        let length = self.len();
        if index < length {
            self.items.copy_within(index + 1..length, index);
            self.length = length - 1;
        }
    }
}

impl<T, const N: usize> Deref for List<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items[..self.length.min(N)]
    }
}

impl<T, const N: usize> DerefMut for List<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items[..self.length.min(N)]
    }
}
