// SPDX-License-Identifier: MIT OR Apache-2.0

//! The tokens of LLVM IR, as clang 14 to 19 print it.

use crate::function::{ReadError, malformed};

pub type Result<T> = std::result::Result<T, ReadError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword or a number.
    Word(&'a str),
    Local(&'a str),
    Global(&'a str),
    /// What follows a `!`.
    Node(&'a str),
    /// A string, with its escapes.
    Text(&'a str),
    Mark(char),
}

/// The rest of a line.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a str);

fn split_word(text: &str) -> (&str, &str) {
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || "_.$#-+".contains(it);
    text.split_at(text.find(|it| !is_in_word(it)).unwrap_or(text.len()))
}

impl<'a> Iterator for Cursor<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let text = self.0.trim_start();
        let first = text.chars().next().filter(|&it| it != ';')?;
        let after = &text[first.len_utf8()..];
        let name = || match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"'),
            None => Some(split_word(after)),
        };
        let (token, rest) = match (first, split_word(text)) {
            ('%', _) => name().map(|(name, rest)| (Token::Local(name), rest))?,
            ('@', _) => name().map(|(name, rest)| (Token::Global(name), rest))?,
            ('!', _) => name().map(|(name, rest)| (Token::Node(name), rest))?,
            ('"', _) => after.split_once('"').map(|(text, rest)| (Token::Text(text), rest))?,
            (_, ("", _)) => (Token::Mark(first), after),
            (_, (word, rest)) => (Token::Word(word), rest),
        };
        self.0 = rest;
        Some(token)
    }
}

impl<'a> Cursor<'a> {
    pub fn peek(mut self) -> Option<Token<'a>> {
        self.next()
    }

    pub fn unexpected(self) -> ReadError {
        malformed(format!("unexpected `{:.40}`", self.0.trim()))
    }

    /// Takes `token`, if that comes next.
    pub fn eat(&mut self, token: Token<'_>) -> bool {
        self.peek() == Some(token) && self.next().is_some()
    }

    pub fn eat_mark(&mut self, mark: char) -> bool {
        self.eat(Token::Mark(mark))
    }

    pub fn mark(&mut self, mark: char) -> Result<()> {
        if self.eat_mark(mark) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        match (*self, self.next()) {
            (_, Some(Token::Word(word))) => Ok(word),
            (before, _) => Err(before.unexpected()),
        }
    }

    pub fn number(&mut self) -> Result<u64> {
        self.word()?.parse().map_err(malformed)
    }

    /// The next local name, whatever comes before it.
    pub fn local(&mut self) -> Result<&'a str> {
        let name = self.find_map(|it| if let Token::Local(name) = it { Some(name) } else { None });
        name.ok_or_else(|| malformed("a name is missing"))
    }

    /// Skips what is in parentheses, if they come next.
    pub fn skip_parentheses(&mut self) {
        let mut depth = usize::from(self.eat_mark('('));
        while depth > 0 {
            match self.next() {
                Some(Token::Mark('(')) => depth += 1,
                Some(Token::Mark(')')) | None => depth -= 1,
                _ => {}
            }
        }
    }

    /// Skips flags and attributes, which each version of LLVM has more of, and gives their text.
    pub fn flags(&mut self, is_end: fn(&str) -> bool) -> &'a str {
        let start = self.0;
        while let Some(Token::Word(word)) = self.peek()
            && !is_end(word)
        {
            self.next();
            if word == "align" {
                self.next();
            }
            self.skip_parentheses();
        }
        &start[..start.len() - self.0.len()]
    }
}

/// The bytes of a string.
pub fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let byte = escaped.get(..2).and_then(|it| u8::from_str_radix(it, 16).ok());
        bytes.extend(plain.bytes().chain([byte.unwrap_or(b'\\')]));
        rest = escaped.get(1 + usize::from(byte.is_some())..).unwrap_or_default();
    }
    bytes.extend(rest.bytes());
    bytes
}

pub fn readable(text: &str) -> String {
    String::from_utf8_lossy(&unescape(text)).into()
}
