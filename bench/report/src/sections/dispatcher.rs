// SPDX-License-Identifier: MIT OR Apache-2.0
//! The `dispatcher` suite: the dispatcher's code without the changes of ring.

use super::Section;

pub const SECTION: Section = Section {
    suite: "dispatcher",
    title: "The dispatcher in ring 3",
    introduction: "These are not times of fastcalls. The kernel's dispatcher runs as a user program \
        on the host, with jumps in place of syscall and sysretq, beside the paper's bare \
        dispatcher. A ratio compares what each adds to an empty jump.",
    drawn: &[],
    figures: &[],
};
