//! The grammar. Like Spark's, it allows more than the standard does, as [`Syntax`] says.

use std::borrow::Cow;
use std::ops::Range;

use firesteel_plan::Result;
use serde::{Deserialize, Serialize};

use crate::formats::options::Options;

pub const SPECIAL_NUMBERS: [&str; 6] = ["NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"];

/// What is allowed beyond the standard.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Syntax {
    pub single_quotes: bool,
    pub special_numbers: bool,
    pub comments: bool,
    pub unquoted_names: bool,
    pub leading_zeros: bool,
    pub any_escape: bool,
    pub control_characters: bool,
    /// 1,000 levels of nesting, and not 50.
    pub deep: bool,
}

impl Syntax {
    pub const STRICT: Self = Self {
        single_quotes: false,
        special_numbers: false,
        comments: false,
        unquoted_names: false,
        leading_zeros: false,
        any_escape: false,
        control_characters: false,
        deep: true,
    };
    pub const FILES: Self = Self { single_quotes: true, special_numbers: true, deep: false, ..Self::STRICT };

    pub fn new(options: &mut Options) -> Result<Self> {
        let mut flag = |name, default| options.flag(name).map(|flag| flag.unwrap_or(default));
        Ok(Self {
            single_quotes: flag("allowSingleQuotes", true)?,
            special_numbers: flag("allowNonNumericNumbers", true)?,
            comments: flag("allowComments", false)?,
            unquoted_names: flag("allowUnquotedFieldNames", false)?,
            leading_zeros: flag("allowNumericLeadingZeros", false)?,
            any_escape: flag("allowBackslashEscapingAnyCharacter", false)?,
            control_characters: flag("allowUnquotedControlChars", false)?,
            deep: true,
        })
    }
}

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
struct Node {
    kind: Kind,
    escaped: bool,
    start: u32,
    end: u32,
    /// The node after this one's contents.
    next: u32,
}

/// Values in the order in which they begin. An object's keys and values alternate.
pub struct Tape<'a> {
    pub text: &'a str,
    syntax: Syntax,
    nodes: Vec<Node>,
}

pub struct SyntaxError {
    pub offset: usize,
    pub expected: &'static str,
}

impl<'a> Tape<'a> {
    pub fn new(text: &'a str, syntax: Syntax) -> Self {
        Self { text, syntax, nodes: Vec::new() }
    }

    /// Parses the values in a range of the text, and returns their nodes.
    pub fn parse(&mut self, range: Range<usize>) -> Result<Range<usize>, SyntaxError> {
        let first = self.nodes.len();
        let mut parser = self.parser(range);
        while parser.root()? {}
        Ok(first..self.nodes.len())
    }

    /// Parses the first value in a range, if it is not blank. What follows the value is not looked at.
    pub fn parse_first(&mut self, range: Range<usize>) -> Result<Option<usize>, SyntaxError> {
        let node = self.nodes.len();
        Ok(self.parser(range).root()?.then_some(node))
    }

    /// Forgets everything, and parses the first value of another text.
    pub fn read(&mut self, text: &'a str) -> Result<Option<usize>, SyntaxError> {
        self.text = text;
        self.nodes.clear();
        self.parse_first(0..text.len())
    }

    fn parser(&mut self, range: Range<usize>) -> Parser<'_> {
        let bytes = &self.text.as_bytes()[..range.end];
        Parser { bytes, at: range.start, syntax: self.syntax, nodes: &mut self.nodes }
    }

    pub fn kind(&self, node: usize) -> Kind {
        self.nodes[node].kind
    }

    pub fn span(&self, node: usize) -> Range<usize> {
        self.nodes[node].start as usize..self.nodes[node].end as usize
    }

    /// A string's contents, or any other value as it is written.
    pub fn text(&self, node: usize) -> Cow<'a, str> {
        let text = &self.text[self.span(node)];
        match self.nodes[node] {
            Node { kind: Kind::String, escaped: false, .. } => text[1..text.len() - 1].into(),
            Node { kind: Kind::String, .. } => unescape(&text[1..text.len() - 1]).into(),
            _ => text.into(),
        }
    }

    /// A string's contents, or any other value as compact JSON.
    pub fn unquoted(&self, node: usize) -> Cow<'a, str> {
        if self.kind(node) == Kind::String { self.text(node) } else { super::Layout::COMPACT.text(self, node).into() }
    }

    /// The outermost nodes in a range.
    pub fn siblings(&self, nodes: Range<usize>) -> impl Iterator<Item = usize> {
        let within = move |node: &usize| *node < nodes.end;
        std::iter::successors(Some(nodes.start).filter(within), move |&node| {
            Some(self.nodes[node].next as usize).filter(within)
        })
    }

    pub fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        self.siblings(node + 1..self.nodes[node].next as usize)
    }

    /// An object's keys, each with its value.
    pub fn members(&self, node: usize) -> impl Iterator<Item = (Cow<'a, str>, usize)> {
        self.children(node).step_by(2).map(|key| (self.text(key), key + 1))
    }
}

/// An error is what was expected at `at`.
struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
    syntax: Syntax,
    nodes: &'a mut Vec<Node>,
}

impl Parser<'_> {
    /// Returns whether there was a value.
    fn root(&mut self) -> Result<bool, SyntaxError> {
        let found = self.peek().map(|_| self.value(0)).transpose();
        found.map(|found| found.is_some()).map_err(|expected| SyntaxError { offset: self.at, expected })
    }

    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                b'/' if let Some(length) = self.comment() => self.at += length,
                byte => return Some(byte),
            }
        }
    }

    /// The length of the comment that begins here.
    #[cold]
    fn comment(&self) -> Option<usize> {
        match &self.bytes[self.at..] {
            _ if !self.syntax.comments => None,
            [_, b'/', rest @ ..] => Some(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()) + 2),
            [_, b'*', rest @ ..] => Some(memchr::memmem::find(rest, b"*/")? + 4),
            _ => None,
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn value(&mut self, depth: usize) -> Result<(), &'static str> {
        let first = self.peek().ok_or("a value")?;
        let (node, start) = (self.nodes.len(), self.at as u32);
        self.nodes.push(Node { kind: Kind::Null, escaped: false, start, end: start, next: 0 });
        let (kind, escaped) = match first {
            _ if self.is_quote(first) => (Kind::String, self.string(first)?),
            b'[' | b'{' if depth == 50 && !self.syntax.deep => return Err("no more than 50 levels of nesting"),
            b'[' | b'{' if depth == 1000 => return Err("no more than 1000 levels of nesting"),
            b'[' => self.items(b']', |parser| parser.value(depth + 1)).map(|()| (Kind::Array, false))?,
            b'{' => self.items(b'}', |parser| parser.member(depth + 1)).map(|()| (Kind::Object, false))?,
            _ => (self.word().ok_or("a value")?, false),
        };
        self.nodes[node] = Node { kind, escaped, start, end: self.at as u32, next: self.nodes.len() as u32 };
        Ok(())
    }

    fn items(&mut self, close: u8, item: impl Fn(&mut Self) -> Result<(), &'static str>) -> Result<(), &'static str> {
        self.at += 1;
        let mut is_first = true;
        while !self.eat(close) {
            if !std::mem::take(&mut is_first) && !self.eat(b',') {
                return Err("a comma or a closing bracket");
            }
            item(self)?;
        }
        Ok(())
    }

    fn member(&mut self, depth: usize) -> Result<(), &'static str> {
        if self.peek().is_some_and(|byte| self.is_quote(byte)) {
            self.value(depth)?;
        } else {
            self.bare_name().ok_or("a name in quotes")?;
        }
        if self.eat(b':') { self.value(depth) } else { Err("a colon") }
    }

    fn is_quote(&self, byte: u8) -> bool {
        byte == b'"' || byte == b'\'' && self.syntax.single_quotes
    }

    /// Its node is no string, so that its text is read as it is written.
    fn bare_name(&mut self) -> Option<()> {
        let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_$@#*+-".contains(byte);
        let (start, length) = (self.at as u32, self.bytes[self.at..].iter().take_while(is_letter).count());
        (length > 0 && self.syntax.unquoted_names).then(|| {
            self.at += length;
            let next = self.nodes.len() as u32 + 1;
            self.nodes.push(Node { kind: Kind::Null, escaped: false, start, end: self.at as u32, next });
        })
    }

    /// Returns whether the string has escapes.
    fn string(&mut self, quote: u8) -> Result<bool, &'static str> {
        self.at += 1;
        let mut escaped = false;
        loop {
            let plain =
                self.bytes[self.at..].iter().take_while(|&&byte| byte != quote && byte != b'\\' && byte >= b' ');
            self.at += plain.count();
            self.at += match &self.bytes[self.at..] {
                [byte, ..] if *byte == quote => {
                    self.at += 1;
                    return Ok(escaped);
                }
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
                [b'\\', letter, ..] if br"\/bfnrt".contains(letter) || self.is_quote(*letter) => 2,
                [b'\\', letter, ..] if self.syntax.any_escape && *letter != b'u' => 2,
                [b'\\', ..] => return Err("a known escape"),
                [_, ..] if self.syntax.control_characters => 1,
                _ => return Err("a closing quote"),
            };
            escaped = true;
        }
    }

    fn word(&mut self) -> Option<Kind> {
        let rest = &self.bytes[self.at..];
        let word =
            &rest[..rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count()];
        let kind = match word {
            b"null" => Kind::Null,
            b"true" | b"false" => Kind::Boolean,
            _ if let Some(kind) = number(word, self.syntax.leading_zeros) => kind,
            _ if self.syntax.special_numbers && SPECIAL_NUMBERS.iter().any(|s| s.as_bytes() == word) => Kind::Float,
            _ => return None,
        };
        self.at += word.len();
        Some(kind)
    }
}

fn number(word: &[u8], leading_zeros: bool) -> Option<Kind> {
    fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
        let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &bytes[count..])
    }
    let unsigned = word.strip_prefix(b"-").unwrap_or(word);
    let rest = after_digits(unsigned).filter(|_| leading_zeros || !matches!(unsigned, [b'0', b'0'..=b'9', ..]))?;
    let exponent = match rest {
        [] => return Some(Kind::Integer),
        [b'.', fraction @ ..] => after_digits(fraction)?,
        _ => rest,
    };
    match exponent {
        [] => Some(Kind::Float),
        [b'e' | b'E', b'+' | b'-', digits @ ..] | [b'e' | b'E', digits @ ..] => {
            after_digits(digits)?.is_empty().then_some(Kind::Float)
        }
        _ => None,
    }
}

/// The escapes have been checked. A surrogate without its partner becomes U+FFFD.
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
        plain.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
    }
    plain + rest
}
