// SPDX-License-Identifier: MIT OR Apache-2.0

//! Passes the kernel's log on to the host. The console would not do: the user can silence it, and
//! its lines have no order with the messages of the port.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use fclab_protocol::agent::LOG_OVERFLOW;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};

/// A larger priority is a lesser message, or one that a process wrote.
const KERN_NOTICE: u32 = 5;
/// A read into a smaller buffer could fail.
const RECORD_MAX: usize = 8192;
/// So that a flood does not hold up the end of a command. It is more than Linux's usual buffer has.
const BATCH_MAX: usize = 1 << 15;
const MESSAGE_LINES: usize = 256;

pub struct KernelLog {
    file: File,
    /// What was read and is yet to be sent. It stays locked until it is.
    unsent: Mutex<Vec<String>>,
}

impl KernelLog {
    /// Starts at the first message of the boot. A kernel may have no log.
    pub fn open() -> Option<Self> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
        Some(Self { file: file.ok()?, unsent: Mutex::default() })
    }

    /// Waits until there is a message.
    pub fn wait(&self) {
        let _ = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], None);
    }

    /// Returns once all that the kernel has logged so far has gone to `send`.
    pub fn forward(&self, send: impl Fn(Vec<String>)) {
        let mut lines = self.unsent.lock();
        self.read(&mut lines);
        std::mem::take(&mut *lines).chunks(MESSAGE_LINES).for_each(|lines| send(lines.into()));
    }

    /// Spares the next [`Self::forward`] most of its work.
    pub fn read_ahead(&self) {
        self.read(&mut self.unsent.lock());
    }

    fn read(&self, lines: &mut Vec<String>) {
        let mut record = [0; RECORD_MAX];
        for _ in 0..BATCH_MAX {
            match (&self.file).read(&mut record) {
                Ok(length @ 1..) => lines.extend(text(&record[..length])),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    lines.push(LOG_OVERFLOW.into());
                }
                _ => break,
            }
        }
    }
}

/// A record is `priority,number,time,flags;text`, and perhaps lines about a device.
fn text(record: &[u8]) -> Option<String> {
    let record = String::from_utf8_lossy(record);
    let (header, text) = record.lines().next()?.split_once(';')?;
    let priority: u32 = header.split(',').next()?.parse().ok()?;
    (priority <= KERN_NOTICE).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_own_notices_pass() {
        assert_eq!(text(b"4,9,100,-;WARNING: a;b\n DEVICE=x\n").unwrap(), "WARNING: a;b");
        assert_eq!(text(b"6,9,100,-;a remark\n"), None);
        assert_eq!(text(b"12,9,100,-;WARNING: from a process\n"), None);
    }
}
