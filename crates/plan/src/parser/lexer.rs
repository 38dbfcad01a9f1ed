//! Cuts SQL text into tokens. Text that is no token becomes [`Kind::Invalid`], since `SET` accepts anything.

use crate::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword or a bare identifier.
    Word,
    Backquoted,
    String,
    Number,
    Symbol,
    /// `(`, with the index of its `)`, or of the end.
    Open(usize),
    /// `?`, with the number of those before it.
    Placeholder(usize),
    Invalid,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
    pub origin: Origin,
}

/// `>>` is missing because it may close two types. The expression parser joins adjacent `>`.
const SYMBOLS: [&str; 14] = ["<=>", "/*+", "<=", ">=", "<>", "!=", "!<", "!>", "==", "||", "|>", "->", "=>", "::"];

pub fn tokenize(sql: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token> = Vec::new();
    let (mut open, mut placeholders, mut in_hint) = (Vec::new(), 0, false);
    let (mut offset, mut origin) = (0, Origin::start_of(sql));
    while let Some(first) = sql[offset..].chars().next() {
        let rest = &sql[offset..];
        let (kind, length) = match first {
            '(' => {
                open.push(tokens.len());
                (Some(Kind::Open(usize::MAX)), 1)
            }
            ')' => {
                if let Some(index) = open.pop() {
                    tokens[index].kind = Kind::Open(tokens.len());
                }
                (Some(Kind::Symbol), 1)
            }
            '?' => {
                placeholders += 1;
                (Some(Kind::Placeholder(placeholders - 1)), 1)
            }
            '*' if in_hint && rest.starts_with("*/") => (Some(Kind::Symbol), 2),
            _ => scan(rest, first),
        };
        let text = &rest[..length];
        in_hint = text == "/*+" || in_hint && text != "*/";
        origin.span = [offset as u32, (offset + length) as u32];
        tokens.extend(kind.map(|kind| Token { kind, text, offset, origin }));
        for c in text.chars() {
            origin.position += 1;
            if c == '\n' {
                origin = Origin { line: origin.line + 1, position: 0, ..origin };
            }
        }
        offset += length;
    }
    for index in open {
        tokens[index].kind = Kind::Open(tokens.len());
    }
    origin.span = [offset as u32; 2];
    tokens.push(Token { kind: Kind::End, text: "", offset, origin });
    tokens
}

/// The kind and length of the token that `rest` starts with. Space and comments have no kind.
fn scan(rest: &str, first: char) -> (Option<Kind>, usize) {
    let closed = |kind, length: Option<usize>| length.map_or((Some(Kind::Invalid), rest.len()), |n| (kind, n));
    match rest.as_bytes() {
        _ if first.is_whitespace() => (None, first.len_utf8()),
        [b'-', b'-', ..] => (None, rest.find(['\n', '\r']).unwrap_or(rest.len())),
        [b'/', b'*', after @ ..] if after.first() != Some(&b'+') => closed(None, comment_length(rest)),
        [b'`', ..] => closed(Some(Kind::Backquoted), quoted_length(rest, false)),
        [b'\'' | b'"', ..] => closed(Some(Kind::String), quoted_length(rest, true)),
        [b'r' | b'R', quote @ (b'\'' | b'"'), ..] => {
            closed(Some(Kind::String), rest[2..].find(char::from(*quote)).map(|end| end + 3))
        }
        [b'<', b'<', ..] => (Some(Kind::Symbol), 2),
        _ => match number_length(rest) {
            Some(length) => (Some(Kind::Number), length),
            None if is_word(first) => (Some(Kind::Word), rest.find(|c| !is_word(c)).unwrap_or(rest.len())),
            None => {
                let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol));
                (Some(Kind::Symbol), symbol.map_or(first.len_utf8(), |symbol| symbol.len()))
            }
        },
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Comments nest.
fn comment_length(rest: &str) -> Option<usize> {
    let (bytes, mut depth, mut at) = (rest.as_bytes(), 1, 2);
    while depth > 0 {
        match bytes.get(at..)? {
            [b'/', b'*', after @ ..] if after.first() != Some(&b'+') => (depth, at) = (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

fn quoted_length(rest: &str, backslash_escapes: bool) -> Option<usize> {
    let (bytes, mut at) = (rest.as_bytes(), 1);
    loop {
        match *bytes.get(at)? {
            b'\\' if backslash_escapes => at += 2,
            byte if byte != bytes[0] => at += 1,
            quote if bytes.get(at + 1) == Some(&quote) => at += 2,
            _ => return Some(at + 1),
        }
    }
}

/// Digits that run on into other letters than a type suffix are a word, such as `2nd`.
fn number_length(rest: &str) -> Option<usize> {
    let bytes = rest.as_bytes();
    let digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits(0);
    let mut end = if bytes.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
    if whole == 0 && end <= 1 {
        return None;
    }
    if let [b'e' | b'E', after @ ..] = &bytes[end..] {
        let start = end + 1 + usize::from(matches!(after, [b'+' | b'-', ..]));
        end = if digits(start) > start { digits(start) } else { end };
    }
    let suffix = rest[end..].split(|c| !is_word(c)).next()?;
    let suffixes: &[&str] = if end == whole { &["", "f", "d", "bd", "y", "s", "l"] } else { &["", "f", "d", "bd"] };
    suffixes.iter().any(|known| suffix.eq_ignore_ascii_case(known)).then_some(end + suffix.len())
}

/// The value of a [`Kind::String`] token.
pub fn unescape(token: &str) -> String {
    let quote = token.chars().next_back().unwrap_or('\'');
    if !token.starts_with(quote) {
        return token[2..token.len() - 1].to_owned();
    }
    // UTF-16, because two `\u` escapes may spell one character.
    let mut units = Vec::with_capacity(token.len());
    let mut rest = &token[1..token.len() - 1];
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let number = |skip: usize, length: usize, radix: u32| {
            let digits = rest.get(skip..skip + length).filter(|digits| !digits.starts_with('+'))?;
            Some((u32::from_str_radix(digits, radix).ok()?, skip + length))
        };
        let (code, length) = match rest.chars().next() {
            Some(next) if c == '\\' => match next {
                'u' => number(1, 4, 16),
                'U' => number(1, 8, 16),
                '0' | '1' => number(0, 3, 8).or((next == '0').then_some((0, 1))),
                'b' => Some((8, 1)),
                't' => Some((9, 1)),
                'n' => Some((10, 1)),
                'r' => Some((13, 1)),
                'Z' => Some((26, 1)),
                // These keep their backslash, for LIKE.
                '%' | '_' => Some((c.into(), 0)),
                _ => None,
            }
            .unwrap_or((next.into(), next.len_utf8())),
            _ => (c.into(), usize::from(c == quote)),
        };
        rest = &rest[length..];
        match char::from_u32(code) {
            Some(c) => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
            None => units.push(u16::try_from(code).unwrap_or(0xFFFD)),
        }
    }
    String::from_utf16_lossy(&units)
}
