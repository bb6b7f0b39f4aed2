// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a snapshot of the running program has the variables and the code that the host has.

use super::Biases;
use crate::Image;
use crate::image::thread_pointer;

pub struct Statics {
    segments: Vec<Area>,
    /// These start from the calling thread's pointer.
    thread_locals: Vec<Area>,
}

struct Area {
    host: u64,
    guest: u64,
    size: u64,
}

impl Statics {
    pub fn new(image: &Image, biases: &Biases, guest_thread: u64) -> Self {
        let (mut segments, mut thread_locals) = (Vec::new(), Vec::new());
        for (place, (object, bias)) in image.objects.iter().zip(&biases.0).enumerate() {
            let Some(bias) = bias else { continue };
            segments.extend(object.segments.iter().map(|segment| Area {
                host: object.bias.wrapping_add(segment.p_vaddr),
                guest: bias.wrapping_add(segment.p_vaddr),
                size: segment.p_memsz,
            }));
            // Objects that are loaded in the same order get the same offsets.
            if let Some((host, size)) = object.thread_locals
                && place < image.preloaded().end
            {
                thread_locals.push(Area { host, guest: guest_thread.wrapping_add(host), size });
            }
        }
        Self { segments, thread_locals }
    }

    pub fn locate(&self, address: u64, length: u64) -> Option<u64> {
        let find = |areas: &[Area], address: u64| {
            areas.iter().find_map(|area| {
                let offset = address.wrapping_sub(area.host);
                (length <= area.size.checked_sub(offset)?).then(|| area.guest + offset)
            })
        };
        find(&self.segments, address)
            .or_else(|| find(&self.thread_locals, address.wrapping_sub(thread_pointer())))
    }
}
