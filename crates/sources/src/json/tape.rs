//! The grammar. Like Spark's, it also allows single quotes, `NaN` and `Infinity`.

use std::borrow::Cow;
use std::ops::Range;

const MAX_DEPTH: usize = 50;
pub const SPECIAL_NUMBERS: [&str; 6] = ["NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"];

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
    nodes: Vec<Node>,
}

pub struct SyntaxError {
    pub offset: usize,
    pub expected: &'static str,
}

impl<'a> Tape<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, nodes: Vec::new() }
    }

    /// Parses the values in a range of the text, and returns their nodes.
    pub fn parse(&mut self, range: Range<usize>) -> Result<Range<usize>, SyntaxError> {
        let first = self.nodes.len();
        let mut parser = Parser { bytes: &self.text.as_bytes()[..range.end], at: range.start, nodes: &mut self.nodes };
        while parser.peek().is_some() {
            if let Err(expected) = parser.value(0) {
                return Err(SyntaxError { offset: parser.at, expected });
            }
        }
        Ok(first..self.nodes.len())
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
    nodes: &'a mut Vec<Node>,
}

impl Parser<'_> {
    fn peek(&mut self) -> Option<u8> {
        while matches!(self.bytes.get(self.at)?, b' ' | b'\t' | b'\n' | b'\r') {
            self.at += 1;
        }
        Some(self.bytes[self.at])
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
            b'"' | b'\'' => (Kind::String, self.string(first)?),
            b'[' | b'{' if depth == MAX_DEPTH => return Err("no more than 50 levels of nesting"),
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
        self.peek().filter(|quote| b"\"'".contains(quote)).ok_or("a name in quotes")?;
        self.value(depth)?;
        if self.eat(b':') { self.value(depth) } else { Err("a colon") }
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
                [b'\\', letter, ..] if br#""'\/bfnrt"#.contains(letter) => 2,
                [b'\\', ..] => return Err("a known escape"),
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
            _ => {
                number(word).or_else(|| SPECIAL_NUMBERS.iter().any(|s| s.as_bytes() == word).then_some(Kind::Float))?
            }
        };
        self.at += word.len();
        Some(kind)
    }
}

fn number(word: &[u8]) -> Option<Kind> {
    fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
        let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &bytes[count..])
    }
    let unsigned = word.strip_prefix(b"-").unwrap_or(word);
    let rest = after_digits(unsigned).filter(|_| !matches!(unsigned, [b'0', b'0'..=b'9', ..]))?;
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
            let letter = char::from(rest.as_bytes()[1]);
            plain.push("bfnrt".find(letter).map_or(letter, |at| ['\x08', '\x0c', '\n', '\r', '\t'][at]));
            rest = &rest[2..];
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
