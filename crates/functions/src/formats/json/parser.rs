//! The grammar. Like Spark's, it allows more than the standard does, as [`Syntax`] says.

use firesteel_plan::Result;
use serde::{Deserialize, Serialize};

use super::tape::{Kind, Node};
use crate::formats::options::Options;

pub const SPECIAL_NUMBERS: [&str; 6] = ["NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"];
const MAX_DEPTH: usize = 1000;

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
    pub max_depth: usize,
    pub max_digits: Option<usize>,
    pub max_string: Option<usize>,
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
        max_depth: MAX_DEPTH,
        max_digits: None,
        max_string: None,
    };

    pub fn new(options: &mut Options) -> Result<Self> {
        let limits = ["maxNestingDepth", "maxNumLen", "maxStringLen"];
        let [max_depth, max_digits, max_string] = limits.map(|name| options.parsed(name, "a whole number"));
        let mut flag = |name, default| options.flag(name).map(|flag| flag.unwrap_or(default));
        Ok(Self {
            single_quotes: flag("allowSingleQuotes", true)?,
            special_numbers: flag("allowNonNumericNumbers", true)?,
            comments: flag("allowComments", false)?,
            unquoted_names: flag("allowUnquotedFieldNames", false)?,
            leading_zeros: flag("allowNumericLeadingZeros", false)?,
            any_escape: flag("allowBackslashEscapingAnyCharacter", false)?,
            control_characters: flag("allowUnquotedControlChars", false)?,
            max_depth: max_depth?.map_or(MAX_DEPTH, |depth| MAX_DEPTH.min(depth)),
            max_digits: max_digits?,
            max_string: max_string?,
        })
    }
}

pub struct SyntaxError {
    pub offset: usize,
    pub expected: &'static str,
}

/// An error is what was expected at `at`.
type Parsed<T = ()> = Result<T, &'static str>;

pub(super) struct Parser<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    pub syntax: &'a Syntax,
    pub nodes: &'a mut Vec<Node>,
}

impl Parser<'_> {
    pub fn root(&mut self) -> Result<(), SyntaxError> {
        let first = self.nodes.len();
        self.value(0).map_err(|expected| SyntaxError { offset: self.at, expected })?;
        if self.syntax.max_digits.is_some() || self.syntax.max_string.is_some() {
            self.nodes[first..].iter().try_for_each(|node| self.check_length(node))?;
        }
        Ok(())
    }

    fn check_length(&self, node: &Node) -> Result<(), SyntaxError> {
        let bytes = self.bytes[node.span()].iter();
        let (length, limit, expected) = match node.kind {
            Kind::Integer | Kind::Float => (
                bytes.filter(|byte| byte.is_ascii_digit()).count(),
                self.syntax.max_digits,
                "a number within maxNumLen",
            ),
            Kind::String if self.bytes[node.span().end..].trim_ascii_start().first() != Some(&b':') => {
                let characters = bytes.filter(|&byte| byte & 0xc0 != 0x80).count() - 2;
                (characters, self.syntax.max_string, "a string within maxStringLen")
            }
            _ => return Ok(()),
        };
        let offset = node.span().start;
        if limit.is_some_and(|limit| length > limit) { Err(SyntaxError { offset, expected }) } else { Ok(()) }
    }

    /// Passes blanks and comments.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                byte if byte > b' ' && byte != b'/' => return Some(byte),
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

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Adds a node that reaches from here to `end`, and passes it.
    #[inline(always)]
    fn push(&mut self, kind: Kind, escaped: bool, end: usize) {
        let next = self.nodes.len() as u32 + 1;
        self.nodes.push(Node { kind, escaped, start: self.at as u32, end: end as u32, next });
        self.at = end;
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Parsed {
        match self.peek().ok_or("a value")? {
            quote if self.is_quote(quote) => self.string(quote),
            b'{' => self.container::<true>(depth + 1),
            b'[' => self.container::<false>(depth + 1),
            _ => self.word().ok_or("a value"),
        }
    }

    #[inline(never)]
    fn container<const IS_OBJECT: bool>(&mut self, depth: usize) -> Parsed {
        if depth > self.syntax.max_depth {
            return Err("fewer levels of nesting");
        }
        let (node, (kind, close)) =
            (self.nodes.len(), if IS_OBJECT { (Kind::Object, b'}') } else { (Kind::Array, b']') });
        self.push(kind, false, self.at + 1);
        let mut goes_on = self.peek() != Some(close);
        while goes_on {
            if IS_OBJECT {
                match self.peek() {
                    Some(quote) if self.is_quote(quote) => self.string(quote)?,
                    _ => self.bare_name().ok_or("a name in quotes")?,
                }
                self.eat(b':').then_some(()).ok_or("a colon")?;
            }
            self.value(depth)?;
            goes_on = self.eat(b',');
        }
        self.eat(close).then_some(()).ok_or("a comma or a closing bracket")?;
        (self.nodes[node].end, self.nodes[node].next) = (self.at as u32, self.nodes.len() as u32);
        Ok(())
    }

    #[inline(always)]
    fn is_quote(&self, byte: u8) -> bool {
        byte == b'"' || byte == b'\'' && self.syntax.single_quotes
    }

    /// Its node is no string, so that its text is read as it is written.
    #[cold]
    fn bare_name(&mut self) -> Option<()> {
        let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_$@#*+-".contains(byte);
        let length = self.bytes[self.at..].iter().take_while(is_letter).count();
        (length > 0 && self.syntax.unquoted_names).then(|| self.push(Kind::Null, false, self.at + length))
    }

    #[inline(always)]
    fn string(&mut self, quote: u8) -> Parsed {
        let end = plain_until(self.bytes, self.at + 1, quote);
        if self.bytes.get(end) != Some(&quote) {
            return self.escaped_string(quote, end);
        }
        self.push(Kind::String, false, end + 1);
        Ok(())
    }

    fn escaped_string(&mut self, quote: u8, mut at: usize) -> Parsed {
        let expected = loop {
            at += match &self.bytes[at..] {
                [byte, ..] if *byte == quote => {
                    self.push(Kind::String, true, at + 1);
                    return Ok(());
                }
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
                [b'\\', letter, ..] if br"\/bfnrt".contains(letter) || self.is_quote(*letter) => 2,
                [b'\\', letter, ..] if self.syntax.any_escape && *letter != b'u' => 2,
                [b'\\', ..] => break "a known escape",
                [_, ..] if self.syntax.control_characters => 1,
                _ => break "a closing quote",
            };
            at = plain_until(self.bytes, at, quote);
        };
        self.at = at;
        Err(expected)
    }

    /// A number, or a constant such as `null`.
    #[inline(always)]
    fn word(&mut self) -> Option<()> {
        let rest = &self.bytes[self.at..];
        let (kind, length) = match rest {
            [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => number(rest, self.syntax.leading_zeros)?,
            [b'n', b'u', b'l', b'l', ..] => (Kind::Null, 4),
            [b't', b'r', b'u', b'e', ..] => (Kind::Boolean, 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Kind::Boolean, 5),
            _ if !self.syntax.special_numbers => return None,
            _ => (Kind::Float, SPECIAL_NUMBERS.iter().find(|word| rest.starts_with(word.as_bytes()))?.len()),
        };
        let goes_on = matches!(rest.get(length), Some(b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'+' | b'-' | b'.'));
        (!goes_on).then(|| self.push(kind, false, self.at + length))
    }
}

/// The kind and length of the number that `bytes` begin with.
#[inline(always)]
fn number(bytes: &[u8], leading_zeros: bool) -> Option<(Kind, usize)> {
    let sign = usize::from(bytes[0] == b'-');
    let whole = after_digits(bytes, sign).filter(|&end| bytes[sign] != b'0' || end == sign + 1 || leading_zeros)?;
    let fraction = if bytes.get(whole) == Some(&b'.') { after_digits(bytes, whole + 1)? } else { whole };
    let end = match bytes[fraction..] {
        [b'e' | b'E', b'+' | b'-', ..] => after_digits(bytes, fraction + 2)?,
        [b'e' | b'E', ..] => after_digits(bytes, fraction + 1)?,
        _ => fraction,
    };
    Some((if end == whole { Kind::Integer } else { Kind::Float }, end))
}

#[inline(always)]
fn after_digits(bytes: &[u8], start: usize) -> Option<usize> {
    let mut end = start;
    while bytes.get(end).is_some_and(u8::is_ascii_digit) {
        end += 1;
    }
    (end > start).then_some(end)
}

/// The offset of the next quote, backslash or control character, or else the end. It tests eight bytes at a time.
#[inline(always)]
pub(super) fn plain_until(bytes: &[u8], mut at: usize, quote: u8) -> usize {
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word;
    while let Some(&word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(word);
        let found = (below(word ^ each(quote), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ')) & each(0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|&&byte| byte != quote && byte != b'\\' && byte >= b' ').count()
}
