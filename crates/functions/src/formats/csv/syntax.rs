//! The grammar: from bytes to the positions of rows and fields. Nothing is copied.

use std::ops::Range;

use memchr::memchr2;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dialect {
    pub separator: String,
    pub quote: Option<u8>,
    /// The ways to read a quoted field. The first under which it closes properly is taken.
    pub escapes: Vec<Escape>,
    pub comment: Option<u8>,
    pub trim_start: bool,
    pub trim_end: bool,
    /// The size of the largest quoted field that may hold line ends.
    pub max_multi_line: usize,
}

/// How a quote is written inside quotes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Escape {
    /// As RFC 4180 has it.
    Doubled,
    /// After this character, which also escapes itself and otherwise stands for itself.
    With(u8),
    /// The same, but the character never stands alone. Spark writes this.
    Always(u8),
}

#[derive(Clone, Copy)]
pub struct Field {
    start: u32,
    end: u32,
    pub quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    Bare,
    Quoted,
    /// Quoted, with this escape character in it.
    Escaped(u8),
}

pub struct Row {
    /// Without the line end.
    pub bytes: Range<usize>,
    pub fields: Range<usize>,
    /// The last field opens a quote that nothing closes, so it was ended with the line.
    pub unclosed: bool,
}

#[derive(Default)]
pub struct Tokens {
    pub rows: Vec<Row>,
    pub fields: Vec<Field>,
}

/// What follows an opening quote.
pub enum Closing {
    /// The closing quote, the separator or line end after it, and what lies between the quotes.
    Found {
        quote: usize,
        next: usize,
        quoting: Quoting,
    },
    /// A quote or an escape on the same line that this way of reading cannot explain.
    Stray(usize),
    Missing,
    /// Later bytes will tell.
    Undecided,
}

impl Field {
    fn new(bytes: Range<usize>, quoting: Quoting) -> Self {
        Self { start: bytes.start as u32, end: bytes.end as u32, quoting }
    }

    #[inline]
    pub fn bytes(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Dialect {
    /// Finds the rows that begin before `stop` in `lines`, which ends with a line end, and returns where it stopped.
    pub fn tokenize(&self, lines: &[u8], stop: usize, is_last: bool, tokens: &mut Tokens) -> usize {
        let mut at = 0;
        while at < stop.min(lines.len()) {
            let first = tokens.fields.len();
            if is_line_end(lines[at]) {
                at += 1;
            } else if Some(lines[at]) == self.comment {
                at = line_end(lines, at);
            } else if let Some((end, unclosed)) = self.row(lines, at, is_last, &mut tokens.fields) {
                if tokens.fields.len() == first + 1 && lines[at..end].trim_ascii().is_empty() {
                    tokens.fields.pop();
                } else {
                    tokens.rows.push(Row { bytes: at..end, fields: first..tokens.fields.len(), unclosed });
                }
                at = end + 1;
            } else {
                tokens.fields.truncate(first);
                break;
            }
        }
        at
    }

    /// Returns the row's end and whether a quote stayed open, or `None` if the row may go on after `lines`.
    #[inline]
    pub fn row(&self, lines: &[u8], mut at: usize, is_last: bool, fields: &mut Vec<Field>) -> Option<(usize, bool)> {
        loop {
            if self.trim_start {
                at = self.skip_spaces(lines, at);
            }
            let end = if Some(lines[at]) == self.quote {
                match self.closing(lines, at + 1, is_last) {
                    Closing::Found { quote, next, quoting } => {
                        fields.push(Field::new(at + 1..quote, quoting));
                        next
                    }
                    // As in Spark, text such as `"Weird" Al` is kept whole, quotes and all.
                    Closing::Stray(stray) => self.bare(lines, at, stray, fields),
                    Closing::Missing => {
                        let end = line_end(lines, at);
                        fields.push(Field::new(at + 1..end, Quoting::Quoted));
                        return Some((end, true));
                    }
                    Closing::Undecided => return None,
                }
            } else {
                self.bare(lines, at, at, fields)
            };
            if is_line_end(lines[end]) {
                return Some((end, false));
            }
            at = end + self.separator.len();
        }
    }

    /// Takes the field from `start` to the first separator or line end at or after `from`, and returns the latter.
    #[inline(always)]
    fn bare(&self, lines: &[u8], start: usize, from: usize, fields: &mut Vec<Field>) -> usize {
        let separator = self.separator.as_bytes();
        let mut end = find(lines, from, separator[0]);
        while separator.len() > 1 && !self.ends_field(lines, end) {
            end = find(lines, end + 1, separator[0]);
        }
        let length = if self.trim_end { lines[start..end].trim_ascii_end().len() } else { end - start };
        fields.push(Field::new(start..start + length, Quoting::Bare));
        end
    }

    /// Looks for the end of a quoted field whose text begins, or goes on, at `start`.
    pub fn closing(&self, lines: &[u8], start: usize, is_last: bool) -> Closing {
        let mut closing = Closing::Missing;
        for &escape in &self.escapes {
            closing = self.closing_with(escape, lines, start, is_last);
            if let Closing::Found { .. } | Closing::Undecided = closing {
                break;
            }
        }
        closing
    }

    fn closing_with(&self, escape: Escape, lines: &[u8], start: usize, is_last: bool) -> Closing {
        let quote = self.quote.unwrap_or_default();
        let mark = match escape {
            Escape::Doubled => quote,
            Escape::With(mark) | Escape::Always(mark) => mark,
        };
        let is_one_line = |end: usize| memchr2(b'\n', b'\r', &lines[start..end]).is_none();
        let (mut at, mut quoting) = (start, Quoting::Quoted);
        while let Some(distance) = memchr2(quote, mark, &lines[at..]) {
            at += distance;
            if lines[at] == mark && [quote, mark].contains(&lines[at + 1]) {
                (at, quoting) = (at + 2, Quoting::Escaped(mark));
            } else if lines[at] != quote && escape == Escape::With(mark) {
                at += 1;
            } else {
                let next = self.skip_spaces(lines, at + 1);
                return match lines[at] == quote && self.ends_field(lines, next) {
                    true if at - start <= self.max_multi_line || is_one_line(at) => {
                        Closing::Found { quote: at, next, quoting }
                    }
                    false if is_one_line(at) => Closing::Stray(at),
                    _ => Closing::Missing,
                };
            }
        }
        if is_last || lines.len() - start > self.max_multi_line { Closing::Missing } else { Closing::Undecided }
    }

    fn ends_field(&self, lines: &[u8], at: usize) -> bool {
        let separator = self.separator.as_bytes();
        is_line_end(lines[at])
            || (lines[at] == separator[0] && (separator.len() == 1 || lines[at..].starts_with(separator)))
    }

    fn skip_spaces(&self, lines: &[u8], mut at: usize) -> usize {
        while matches!(lines[at], b' ' | b'\t') && !self.ends_field(lines, at) {
            at += 1;
        }
        at
    }

    /// The text of a field that holds the escape character `mark`.
    pub fn unescape(&self, text: &str, mark: u8) -> String {
        let mut plain = String::with_capacity(text.len());
        let mut rest = text;
        while let Some((before, after)) = rest.split_once(char::from(mark)) {
            plain.push_str(before);
            let escaped = after.bytes().next().filter(|&next| next == mark || Some(next) == self.quote);
            plain.push(char::from(escaped.unwrap_or(mark)));
            rest = &after[usize::from(escaped.is_some())..];
        }
        plain + rest
    }
}

#[inline]
pub fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

fn line_end(lines: &[u8], from: usize) -> usize {
    find(lines, from, b'\n')
}

/// The first line end or `byte` at or after `from`. Fields are short, so this beats a call to `memchr3`.
#[inline(always)]
fn find(lines: &[u8], mut from: usize, byte: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(word) = lines[from..].first_chunk() {
        // Sets the high bit of the first byte that equals `byte`, and perhaps of later ones.
        let equal = |byte: u8| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference
        };
        let found = (equal(byte) | equal(b'\n') | equal(b'\r')) & (ONES << 7);
        if found != 0 {
            return from + found.trailing_zeros() as usize / 8;
        }
        from += 8;
    }
    from + lines[from..].iter().take_while(|&&next| next != byte && !is_line_end(next)).count()
}
