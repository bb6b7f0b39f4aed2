// SPDX-License-Identifier: MIT OR Apache-2.0

//! Stores records by fastcall where it can, and by system call where it cannot.
//!
//! Each argument is a record. The example provider's `array` fastcall takes up to 64 bytes. A
//! longer record is refused, and goes to a file, as every record does on a kernel without fastcalls.

use std::fs::File;
use std::io::{self, Write};

use fastcall::Fastcall;
use fastcall::abi::FASTCALL_EXAMPLES_SLOTS;
use fastcall::examples::Examples;

fn store_fast(array: &Fastcall, slot: u64, record: &[u8]) -> io::Result<u64> {
    let page = array.shared_page().ok_or(io::ErrorKind::Unsupported)?;
    // The fastcall is the one to judge the size. It reads nothing if it refuses.
    page.write(0, record.get(..page.bytes().len()).unwrap_or(record));
    array.call([slot, record.len() as u64])
}

fn main() -> io::Result<()> {
    let array = fastcall::is_available().then(|| Examples::open()?.array());
    let mut file = File::create("/dev/null")?;

    for (slot, record) in (0..FASTCALL_EXAMPLES_SLOTS).cycle().zip(std::env::args_os().skip(1)) {
        let record = record.as_encoded_bytes();
        let why_not = match &array {
            None => "no fastcalls".into(),
            Some(Err(error)) => format!("no provider: {}", error.kind()),
            Some(Ok(array)) => match store_fast(array, slot, record) {
                Err(error) => format!("refused: {}", error.kind()),
                Ok(_) => {
                    println!("{} bytes by fastcall", record.len());
                    continue;
                }
            },
        };
        file.write_all(record)?;
        println!("{} bytes by system call ({why_not})", record.len());
    }
    Ok(())
}
