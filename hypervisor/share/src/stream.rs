// SPDX-License-Identifier: MIT OR Apache-2.0
//! Serving one connection over a byte stream.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use crate::wire::HEADER;
use crate::{Export, MAX_MESSAGE, Server};

/// Answers the requests on `input` in order, until it ends.
///
/// # Errors
///
/// Those of the stream; `UnexpectedEof` if it ends within a message; and `InvalidData`, after an
/// Rlerror, if a message's size is impossible, as the next message cannot then be found.
pub fn serve(export: Export, input: impl Read, mut output: impl Write) -> io::Result<()> {
    let mut server = Server::new(export);
    let mut input = BufReader::new(input);
    let mut buffer = vec![0; MAX_MESSAGE];
    loop {
        match input.fill_buf() {
            Ok([]) => return Ok(()),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        }
        input.read_exact(&mut buffer[..HEADER])?;
        let size = u32::from_le_bytes([buffer[0], buffer[1], buffer[2], buffer[3]]) as usize;
        let possible = (HEADER..=MAX_MESSAGE).contains(&size);
        let end = if possible { size } else { HEADER };
        input.read_exact(&mut buffer[HEADER..end])?;
        output.write_all(&server.handle(&buffer[..end]))?;
        output.flush()?;
        if !possible {
            let cause = format!("the guest sent a 9P message that claims to be {size} bytes long");
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
    }
}
