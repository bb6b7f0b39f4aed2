// SPDX-License-Identifier: MIT OR Apache-2.0

//! Messages on a byte stream: a little-endian `u32` length, then that many bytes of postcard.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest message. The largest real ones are a command line and a transfer of files.
pub const MESSAGE_MAX: usize = 8 << 20;
const PREFIX: usize = size_of::<u32>();

/// Frames one message.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; PREFIX]).map_err(io::Error::other)?;
    let prefix = u32::try_from(frame.len() - PREFIX).unwrap_or(u32::MAX).to_le_bytes();
    length(prefix)?;
    frame[..PREFIX].copy_from_slice(&prefix);
    Ok(frame)
}

/// Writes one message.
pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?)
}

/// Waits for one message.
pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut prefix = [0; PREFIX];
    stream.read_exact(&mut prefix)?;
    let mut body = vec![0; length(prefix)?];
    stream.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Finds the messages in a stream that arrives in pieces.
#[derive(Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
}

impl Decoder {
    /// Goes on from another's [`Self::unfinished`].
    pub fn starting_with(bytes: &[u8]) -> Self {
        Self { buffer: bytes.into(), consumed: 0 }
    }

    /// What has come after the last message that was taken.
    pub fn unfinished(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// Adds the next piece.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        self.buffer.extend_from_slice(bytes);
    }

    /// Takes the next message, if all of it is there.
    pub fn pop<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let rest = &self.buffer[self.consumed..];
        let Some(&prefix) = rest.first_chunk() else { return Ok(None) };
        let Some(frame) = rest.get(..PREFIX + length(prefix)?) else { return Ok(None) };
        self.consumed += frame.len();
        receive(frame).map(Some)
    }
}

fn length(prefix: [u8; PREFIX]) -> io::Result<usize> {
    match u32::from_le_bytes(prefix) as usize {
        length @ ..=MESSAGE_MAX => Ok(length),
        length => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("a message of {length} bytes exceeds the limit of {MESSAGE_MAX}"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_overlong_message_is_refused_by_its_prefix() {
        let mut decoder = Decoder::default();
        decoder.push(&[0xff; 4]);
        assert!(decoder.pop::<String>().unwrap_err().to_string().contains("exceeds the limit"));
        assert!(encode(&"x".repeat(MESSAGE_MAX)).is_err());
    }

    proptest! {
        #[test]
        fn any_split_gives_the_same_messages(messages: Vec<String>, piece in 1..40usize) {
            let stream: Vec<u8> = messages.iter().flat_map(|text| encode(text).unwrap()).collect();
            let mut decoder = Decoder::default();
            let mut decoded = Vec::<String>::new();
            for piece in stream.chunks(piece) {
                decoder.push(piece);
                decoded.extend(std::iter::from_fn(|| decoder.pop::<String>().unwrap()));
            }
            prop_assert_eq!(decoded, messages);
        }
    }
}
