//! The grammar: from bytes to the positions of rows and fields. Only irregular fields are copied.

use std::ops::Range;

use memchr::memchr2;
use serde::{Deserialize, Serialize};

pub use super::line_end::LineEnd;
use super::line_end::stands_at;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dialect {
    pub separator: String,
    pub line_end: LineEnd,
    /// NUL when the option is empty, as in Spark. So is the escape.
    pub quote: String,
    pub(super) escape: String,
    /// The option `charToEscapeQuoteEscaping`, or nothing.
    pub(super) guard: String,
    /// The ways to read a quoted field. The first under which it closes properly is taken. If none does, it is irregular.
    pub(super) escapes: Vec<Escape>,
    pub(super) stray_quotes: StrayQuotes,
    pub comment: Option<String>,
    pub trim_start: bool,
    pub trim_end: bool,
    /// The size of the largest quoted field that may hold line ends.
    pub max_multi_line: usize,
    /// The line end that becomes `\n` inside quotes.
    pub folded: Option<String>,
    pub null_value: Option<String>,
    pub empty_value: String,
    pub(super) max_columns: Option<usize>,
    pub(super) max_chars: Option<usize>,
}

/// How a quote is written inside quotes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Escape {
    /// As RFC 4180 has it.
    Doubled,
    /// After this character, which also escapes itself and otherwise stands for itself.
    With(u8),
    /// The same, but the character never stands alone. Spark writes this.
    Always(u8),
}

/// The option `unescapedQuoteHandling`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum StrayQuotes {
    StopAtDelimiter,
    StopAtClosingQuote,
    BackToDelimiter,
    SkipValue,
    RaiseError,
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
    /// Its text is in [`Tokens::rewritten`].
    Irregular,
}

pub struct Row {
    /// Without the line end.
    pub bytes: Range<usize>,
    pub fields: Range<usize>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// The last field opens a quote that nothing closes.
    Unclosed,
    /// A quote is not escaped, and the options make that an error.
    StrayQuote,
}

#[derive(Default)]
pub struct Tokens {
    pub rows: Vec<Row>,
    pub(super) fields: Vec<Field>,
    pub(super) rewritten: Vec<u8>,
}

/// What follows an opening quote.
pub enum Closing {
    /// The closing quote, the separator or line end after it, and what lies between the quotes.
    Found {
        quote: usize,
        next: usize,
        quoting: Quoting,
    },
    Irregular,
    /// Later bytes will tell.
    Undecided,
}

impl Field {
    #[inline]
    pub(super) fn new(bytes: Range<usize>, quoting: Quoting) -> Self {
        Self { start: bytes.start as u32, end: bytes.end as u32, quoting }
    }

    #[inline]
    pub fn bytes(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

impl Tokens {
    pub fn clear(&mut self) {
        self.rows.clear();
        self.fields.clear();
        self.rewritten.clear();
    }

    /// Keeps the rows that pass, given their fields.
    pub fn retain(&mut self, mut keep: impl FnMut(&Row, &[Field]) -> bool) {
        self.rows.retain(|row| keep(row, &self.fields[row.fields.clone()]));
    }
}

impl Dialect {
    /// Finds the rows that begin before `stop` in `lines`, which ends with a line end, and returns where it stopped.
    pub fn tokenize(&self, lines: &[u8], stop: usize, is_last: bool, tokens: &mut Tokens) -> usize {
        let (mut at, mut stops) = (0, Stops::new(self, lines));
        while at < stop.min(lines.len()) {
            let first = tokens.fields.len();
            let end = if self.line_end.is_at(lines, at) {
                at
            } else if self.comment.as_ref().is_some_and(|comment| stands_at(comment, lines, at)) {
                self.end_of_line(lines, at)
            } else if let Some((end, flaw)) = self.row(&mut stops, at, is_last, tokens) {
                tokens.rows.push(Row { bytes: at..end, fields: first..tokens.fields.len(), flaw });
                end
            } else {
                tokens.fields.truncate(first);
                break;
            };
            at = end + self.line_end.width();
        }
        at
    }

    /// Returns the row's end, or `None` if it may go on after the lines.
    #[inline(always)]
    fn row(
        &self,
        stops: &mut Stops,
        mut at: usize,
        is_last: bool,
        tokens: &mut Tokens,
    ) -> Option<(usize, Option<Flaw>)> {
        let (lines, quote, separator) = (stops.lines, self.quote.as_bytes()[0], self.separator.as_bytes()[0]);
        let is_plain = self.separator.len() == 1 && self.line_end.width() == 1 && !self.trim_start && !self.trim_end;
        let mut flaw = None;
        loop {
            while is_plain && lines[at] != quote {
                let end = stops.next(at);
                tokens.fields.push(Field::new(at..end, Quoting::Bare));
                if lines[end] != separator {
                    return Some((end, flaw));
                }
                at = end + 1;
            }
            let end = self.field(stops, at, is_last, tokens, &mut flaw)?;
            if self.line_end.is_at(lines, end) {
                return Some((end, flaw));
            }
            at = end + self.separator.len();
        }
    }

    /// Takes any kind of field, and returns the separator or line end after it.
    fn field(
        &self,
        stops: &mut Stops,
        at: usize,
        is_last: bool,
        tokens: &mut Tokens,
        flaw: &mut Option<Flaw>,
    ) -> Option<usize> {
        let lines = stops.lines;
        let at = if self.trim_start { self.skip_spaces(lines, at) } else { at };
        if !stands_at(&self.quote, lines, at) {
            let mut end = stops.next(at);
            while !self.ends_field(lines, end) {
                end = stops.next(end + 1);
            }
            tokens.fields.push(Field::new(at..at + self.trimmed(&lines[at..end]).len(), Quoting::Bare));
            return Some(end);
        }
        let start = at + self.quote.len();
        match self.closing(lines, start, is_last) {
            Closing::Found { quote, next, quoting } => {
                tokens.fields.push(Field::new(start..quote, quoting));
                Some(next)
            }
            Closing::Irregular => self.irregular(lines, start, is_last, tokens, flaw),
            Closing::Undecided => None,
        }
    }

    /// Looks for the end of a quoted field whose text begins, or goes on, at `start`.
    pub fn closing(&self, lines: &[u8], start: usize, is_last: bool) -> Closing {
        let mut closings = self.escapes.iter().map(|&escape| self.closing_with(escape, lines, start, is_last));
        closings.find(|closing| !matches!(closing, Closing::Irregular)).unwrap_or(Closing::Irregular)
    }

    fn closing_with(&self, escape: Escape, lines: &[u8], start: usize, is_last: bool) -> Closing {
        let quote = self.quote.as_bytes()[0];
        let mark = match escape {
            Escape::Doubled => quote,
            Escape::With(mark) | Escape::Always(mark) => mark,
        };
        let (mut at, mut quoting) = (start, Quoting::Quoted);
        while let Some(distance) = memchr2(quote, mark, &lines[at..]) {
            at += distance;
            if lines[at] == mark && [quote, mark].contains(&lines[at + 1]) {
                (at, quoting) = (at + 2, Quoting::Escaped(mark));
            } else if lines[at] != quote && escape == Escape::With(mark) {
                at += 1;
            } else {
                let next = self.skip_spaces(lines, at + 1);
                let fits = || at - start <= self.max_multi_line || self.line_end.find(&lines[..at], start).is_none();
                let closes = lines[at] == quote && self.ends_field(lines, next) && fits();
                return if closes { Closing::Found { quote: at, next, quoting } } else { Closing::Irregular };
            }
        }
        if is_last || lines.len() - start > self.max_multi_line { Closing::Irregular } else { Closing::Undecided }
    }

    #[inline]
    pub(super) fn ends_field(&self, lines: &[u8], at: usize) -> bool {
        self.line_end.is_at(lines, at) || stands_at(&self.separator, lines, at)
    }

    pub(super) fn end_of_line(&self, lines: &[u8], from: usize) -> usize {
        self.line_end.find(lines, from).unwrap_or(lines.len() - self.line_end.width())
    }

    /// To Spark, control characters are spaces too.
    #[inline]
    pub(super) fn skip_spaces(&self, lines: &[u8], mut at: usize) -> usize {
        while lines[at] <= b' ' && !self.ends_field(lines, at) && !stands_at(&self.quote, lines, at) {
            at += 1;
        }
        at
    }

    pub(super) fn trimmed<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        let spaces = text.iter().rev().take_while(|&&byte| self.trim_end && byte <= b' ').count();
        &text[..text.len() - spaces]
    }
}

/// The bytes that may end a field, which are found 64 at a time.
struct Stops<'a> {
    lines: &'a [u8],
    wanted: [u8; 3],
    /// A bit for each byte from `base` on.
    bits: u64,
    base: usize,
}

impl<'a> Stops<'a> {
    fn new(dialect: &Dialect, lines: &'a [u8]) -> Self {
        let [first, second] = dialect.line_end.firsts();
        let mut stops = Self { lines, wanted: [dialect.separator.as_bytes()[0], first, second], bits: 0, base: 0 };
        stops.load(0);
        stops
    }

    /// The first at or after `from`. The last line end makes sure of one.
    #[inline(always)]
    fn next(&mut self, mut from: usize) -> usize {
        loop {
            if from - self.base < 64 {
                match self.bits >> (from - self.base) {
                    0 => from = self.base + 64,
                    ahead => return from + ahead.trailing_zeros() as usize,
                }
            }
            self.load(from);
        }
    }

    /// Written so that the compiler uses vector instructions.
    #[inline(always)]
    fn load(&mut self, base: usize) {
        let (rest, [a, b, c]) = (&self.lines[base..], self.wanted);
        let mut flags = [1; 64];
        let mark = |(flag, &byte): (&mut u8, &u8)| *flag = u8::from((byte == a) | (byte == b) | (byte == c));
        match rest.first_chunk::<64>() {
            Some(block) => flags.iter_mut().zip(block).for_each(mark),
            None => flags.iter_mut().zip(rest).for_each(mark),
        }
        // The product gathers the lowest bits of eight bytes in its highest byte.
        let gather = |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        self.bits = flags.as_chunks().0.iter().rev().fold(0, |bits, word| bits << 8 | gather(word));
        self.base = base;
    }
}
