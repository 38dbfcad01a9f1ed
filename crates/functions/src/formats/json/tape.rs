//! The values of a text, as a flat list that points into it.

use std::borrow::Cow;
use std::ops::Range;

use super::parser::{Parser, Syntax, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Null,
    Boolean,
    Integer,
    Float,
    String,
    Array,
    Object,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub kind: Kind,
    pub escaped: bool,
    pub start: u32,
    pub end: u32,
    /// The node after this one's contents.
    pub next: u32,
}

impl Node {
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Values in the order in which they begin. An object's keys and values alternate.
pub struct Tape<'a> {
    pub text: &'a str,
    pub syntax: Syntax,
    nodes: Vec<Node>,
}

impl<'a> Tape<'a> {
    pub fn new(text: &'a str, syntax: Syntax) -> Self {
        Self { text, syntax, nodes: Vec::with_capacity(text.len().min(1 << 20) / 6) }
    }

    /// The first byte of a range that is neither blank nor in a comment, and its offset.
    pub fn peek(&mut self, range: Range<usize>) -> (Option<u8>, usize) {
        let mut parser = self.parser(range);
        (parser.peek(), parser.at)
    }

    /// Parses the first value in a range. What follows the value is not looked at.
    pub fn parse(&mut self, range: Range<usize>) -> Result<usize, SyntaxError> {
        let node = self.nodes.len();
        self.parser(range).root().map(|()| node).inspect_err(|_| self.nodes.truncate(node))
    }

    /// Like [`Self::parse`], but the range may be blank.
    pub fn parse_first(&mut self, range: Range<usize>) -> Result<Option<usize>, SyntaxError> {
        let (first, at) = self.peek(range.clone());
        first.map(|_| self.parse(at..range.end)).transpose()
    }

    /// Forgets everything, and parses the first value of another text.
    pub fn read(&mut self, text: &'a str) -> Result<Option<usize>, SyntaxError> {
        self.text = text;
        self.nodes.clear();
        self.parse_first(0..text.len())
    }

    fn parser(&mut self, range: Range<usize>) -> Parser<'_> {
        let bytes = &self.text.as_bytes()[..range.end];
        Parser { bytes, at: range.start, syntax: &self.syntax, nodes: &mut self.nodes }
    }

    #[inline]
    pub fn kind(&self, node: usize) -> Kind {
        self.nodes[node].kind
    }

    #[inline]
    pub fn span(&self, node: usize) -> Range<usize> {
        self.nodes[node].span()
    }

    /// A value as it is written, with any quotes.
    #[inline]
    pub(super) fn raw(&self, node: usize) -> &'a [u8] {
        &self.text.as_bytes()[self.span(node)]
    }

    /// A string's contents, or any other value as it is written.
    #[inline(always)]
    pub fn text(&self, node: usize) -> Cow<'a, str> {
        let Node { kind, escaped, start, end, .. } = self.nodes[node];
        let quote = usize::from(kind == Kind::String);
        let text = &self.text[start as usize + quote..end as usize - quote];
        if escaped { unescape(text).into() } else { text.into() }
    }

    /// A string's contents, or any other value as compact JSON.
    #[inline]
    pub fn unquoted(&self, node: usize) -> Cow<'a, str> {
        if self.kind(node) == Kind::String { self.text(node) } else { super::Layout::COMPACT.text(self, node).into() }
    }

    /// An array's elements.
    #[inline]
    pub fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        self.items(node, 0)
    }

    /// An object's values, each of which follows its key.
    #[inline]
    pub(super) fn values(&self, node: usize) -> impl Iterator<Item = usize> {
        self.items(node, 1)
    }

    /// What a container holds, given the number of keys before each item.
    #[inline]
    pub(super) fn items(&self, node: usize, keys: usize) -> impl Iterator<Item = usize> {
        let (mut at, end) = (node + 1, self.nodes[node].next as usize);
        std::iter::from_fn(move || {
            let item = (at < end).then_some(at + keys)?;
            at = self.nodes[item].next as usize;
            Some(item)
        })
    }

    /// An object's keys, each with its value.
    pub fn members(&self, node: usize) -> impl Iterator<Item = (Cow<'a, str>, usize)> {
        self.values(node).map(|value| (self.text(value - 1), value))
    }
}

/// The escapes have been checked. A surrogate without its partner becomes `?`, as in Java.
fn unescape(mut rest: &str) -> String {
    let mut plain = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        plain.push_str(&rest[..at]);
        rest = &rest[at..];
        if !rest.starts_with("\\u") {
            let letter = rest[1..].chars().next().unwrap_or_default();
            plain.push("bfnrt".find(letter).map_or(letter, |at| ['\x08', '\x0c', '\n', '\r', '\t'][at]));
            rest = &rest[1 + letter.len_utf8()..];
            continue;
        }
        let units = std::iter::from_fn(|| {
            let unit = u16::from_str_radix(&rest.strip_prefix("\\u")?[..4], 16).ok();
            rest = &rest[6..];
            unit
        });
        plain.extend(char::decode_utf16(units).map(|c| c.unwrap_or('?')));
    }
    plain + rest
}
