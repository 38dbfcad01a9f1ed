//! The option `lineSep`.

use memchr::{memchr2, memmem, memrchr2};
use serde::{Deserialize, Serialize};

/// What ends a line: some given text, or else either of `\n` and `\r`, with an empty line between the two of a CRLF.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineEnd(Option<String>);

impl LineEnd {
    pub fn new(text: Option<String>) -> Self {
        Self(text.filter(|text| !text.is_empty()))
    }

    /// Lies between strings that are one row each, whatever line ends they hold. It is not a character.
    pub fn between_strings() -> Self {
        Self(Some('\u{ffff}'.into()))
    }

    pub fn is_given(&self) -> bool {
        self.0.is_some()
    }

    pub fn text(&self) -> &str {
        self.0.as_deref().unwrap_or("\n")
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.text().len()
    }

    /// Whether it is a character twice. Where one ends in `|||` depends on where the reading began.
    pub fn overlaps(&self) -> bool {
        let mut characters = self.text().chars();
        characters.next() == characters.next()
    }

    /// The bytes with which it may begin.
    pub(super) fn firsts(&self) -> [u8; 2] {
        self.0.as_ref().map_or(*b"\n\r", |text| [text.as_bytes()[0]; 2])
    }

    #[inline(always)]
    pub fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        match &self.0 {
            None => matches!(bytes[at], b'\n' | b'\r'),
            Some(text) => stands_at(text, bytes, at),
        }
    }

    pub fn find(&self, bytes: &[u8], from: usize) -> Option<usize> {
        let found = match &self.0 {
            None => memchr2(b'\n', b'\r', &bytes[from..]),
            Some(text) => memmem::find(&bytes[from..], text.as_bytes()),
        };
        found.map(|distance| from + distance)
    }

    /// The bytes up to and with the last line end.
    pub fn whole_lines<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let last = match &self.0 {
            None => memrchr2(b'\n', b'\r', bytes),
            Some(text) if self.overlaps() => memmem::find_iter(bytes, text).last(),
            Some(text) => memmem::rfind(bytes, text.as_bytes()),
        };
        &bytes[..last.map_or(0, |last| last + self.width())]
    }
}

/// `text` is not empty, and mostly one byte.
#[inline(always)]
pub(super) fn stands_at(text: &str, bytes: &[u8], at: usize) -> bool {
    bytes[at] == text.as_bytes()[0] && (text.len() == 1 || bytes[at..].starts_with(text.as_bytes()))
}
