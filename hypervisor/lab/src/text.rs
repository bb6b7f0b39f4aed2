// SPDX-License-Identifier: MIT OR Apache-2.0

//! Text for the user's terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

/// Makes untrusted bytes safe to show: one line, with no control characters but tabs.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character != '\t' && (character.is_control() || reorders) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.push_str(&chunk.invalid().escape_ascii().to_string());
    }
    text
}

/// Takes a text file as any editor saves it. A CR left in a script would become part of a word.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| odd.is_empty())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(bytes).ok().map(String::from),
    };
    let text = text.ok_or("it is not UTF-8; save it as that")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Writes lines to stderr, each made [`printable`], whatever paths or names they quote.
pub fn try_stderr_line(text: impl Display) -> io::Result<()> {
    // The terminal may be in raw mode.
    let end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    let lines: String = text.to_string().split('\n').map(|line| printable(line) + end).collect();
    io::stderr().write_all(lines.as_bytes())
}

/// The same where a closed stderr is no reason to fail.
pub fn stderr_line(text: impl Display) {
    let _ = try_stderr_line(text);
}

/// Tells the user something on stderr, under the program's name.
pub fn notice(message: impl Display) {
    stderr_line(format_args!("fclab: {message}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_become_text() {
        assert_eq!(printable(b"a\x1b[2J\r\n\xff\tb"), "a\\u{1b}[2J\\r\\n\\xff\tb");
        assert_eq!(printable("grüß \u{9b}\u{202e}"), "grüß \\u{9b}\\u{202e}");
    }
}
