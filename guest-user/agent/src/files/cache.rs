// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes what the host has changed out of the kernel's caches.
//!
//! Most of that needs a lock that some request may hold until it is answered. So it is done on a
//! thread of its own, and the thread that answers never waits for it without a limit.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use super::fuse::{Device, NodeId};

/// No entry has this name, so invalidating it only waits for the directory's lock.
const NO_NAME: &[u8] = b"/";

type Task = Box<dyn FnOnce() + Send>;

/// The kernel's caches of one mount.
pub struct Cache {
    pub device: Arc<Device>,
    tasks: Sender<Task>,
    /// Whether there were tasks since the last [`Self::when_current`].
    is_behind: bool,
    drop_caches: Option<Arc<File>>,
}

impl Cache {
    pub fn new(device: Device) -> io::Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        super::spawn("files-cache", move || queue.into_iter().for_each(|task| task()))?;
        let drop_caches = File::options().write(true).open("/proc/sys/vm/drop_caches");
        let drop_caches = drop_caches.ok().map(Arc::new);
        Ok(Self { device: device.into(), tasks, is_behind: false, drop_caches })
    }

    /// `directory` is where the kernel has found the node.
    pub fn drop_attr(&mut self, node: NodeId, directory: NodeId) {
        if self.device.invalidate_attr(node).is_err() {
            // The lookup was answered, but its process has not yet run to make the inode.
            self.later(move |device| {
                let _ = device.invalidate_entry(directory, NO_NAME);
                let _ = device.invalidate_attr(node);
            });
        }
    }

    pub fn drop_contents(&mut self, node: NodeId) {
        self.later(move |device| _ = device.invalidate_contents(node));
    }

    pub fn drop_entry(&mut self, directory: NodeId, name: &[u8]) {
        let name = name.to_vec();
        self.later(move |device| _ = device.invalidate_entry(directory, &name));
    }

    /// Makes the kernel forget the inodes that nothing uses.
    pub fn shrink(&mut self) {
        if let Some(control) = self.drop_caches.clone() {
            self.later(move |_| _ = (&*control).write(b"2"));
        }
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Drops `waiter` once all that was asked for so far is done.
    pub fn when_current(&mut self, waiter: Sender<()>) {
        self.later(move |_| drop(waiter));
        self.is_behind = false;
    }

    /// A task fails only if the kernel has nothing to invalidate.
    fn later(&mut self, task: impl FnOnce(&Device) + Send + 'static) {
        let device = Arc::clone(&self.device);
        self.is_behind = true;
        let _ = self.tasks.send(Box::new(move || task(&device)));
    }
}
