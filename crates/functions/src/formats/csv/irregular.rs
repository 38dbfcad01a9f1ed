//! Quoted fields that do not close properly, or whose options are unusual. They are read a character at a time, with
//! the results that Spark gives.

use super::line_end::stands_at;
use super::syntax::{Dialect, Field, Flaw, Quoting, StrayQuotes, Tokens};

impl Dialect {
    /// Takes the field whose text begins at `start`, and returns the separator or line end after it, or `None` if that
    /// may lie past the lines.
    #[cold]
    pub(super) fn irregular(
        &self,
        lines: &[u8],
        start: usize,
        is_last: bool,
        tokens: &mut Tokens,
        flaw: &mut Option<Flaw>,
    ) -> Option<usize> {
        let [quote, escape, guard] = [&self.quote, &self.escape, &self.guard].map(String::as_str);
        // Spark drops a lone guard only from a field that has an escape too.
        let position =
            |mark: &str| memchr::memmem::find(&lines[start..self.end_of_line(lines, start)], mark.as_bytes());
        let guard =
            if guard == escape || position(escape).is_some_and(|at| Some(at) < position(quote)) { guard } else { "" };
        // `held` is a quote or an escape whose meaning the next character decides.
        let (mut at, mut held, mut value, mut has_strayed) = (start, "", Vec::new(), false);
        let end = loop {
            if at == lines.len() {
                *flaw = Some(Flaw::Unclosed);
                break is_last.then(|| at - self.line_end.width())?;
            }
            let mark = [quote, escape, guard].into_iter().find(|mark| !mark.is_empty() && stands_at(mark, lines, at));
            if held == quote && mark != Some(quote) {
                let next = self.skip_spaces(lines, at);
                if self.ends_field(lines, next) {
                    break next;
                }
                let end = || (next..lines.len()).find(|&end| self.ends_field(lines, end)).unwrap_or(next);
                match self.stray_quotes {
                    StrayQuotes::StopAtClosingQuote => value.extend([quote.as_bytes(), &lines[at..next]].concat()),
                    StrayQuotes::BackToDelimiter if next == at => {
                        while let Some(cut) = memchr::memmem::find(&value, self.separator.as_bytes()) {
                            tokens.push_irregular(&value[..cut]);
                            value.drain(..cut + self.separator.len());
                        }
                    }
                    StrayQuotes::SkipValue => {
                        tokens.fields.push(Field::new(at..at, Quoting::Bare));
                        return Some(end());
                    }
                    handling => {
                        *flaw = flaw.or((handling == StrayQuotes::RaiseError).then_some(Flaw::StrayQuote));
                        value = [quote.as_bytes(), &value, quote.as_bytes(), self.trimmed(&lines[at..end()])].concat();
                        break end();
                    }
                }
                (has_strayed, at, held) = (has_strayed || next == at, next, "");
                continue;
            }
            if !self.is_multi_line() && self.line_end.is_at(lines, at) {
                *flaw = flaw.or(Some(Flaw::Unclosed));
                value.extend(quote.bytes().filter(|_| at == start));
                break at;
            }
            let before = std::mem::take(&mut held);
            match mark {
                Some(mark) if !before.is_empty() && [(guard, escape), (escape, quote)].contains(&(before, mark)) => {
                    value.extend(mark.bytes());
                }
                _ => {
                    value.extend(before.bytes().filter(|_| before == escape || before == quote));
                    value.extend(mark.is_none().then_some(lines[at]));
                    held = mark.unwrap_or_default();
                }
            }
            at += mark.map_or(1, str::len);
            if has_strayed && mark.is_some() && !before.is_empty() && self.ends_field(lines, at) {
                break at;
            }
        };
        tokens.push_irregular(&value);
        Some(end)
    }
}

impl Tokens {
    fn push_irregular(&mut self, value: &[u8]) {
        let start = self.rewritten.len();
        self.rewritten.extend(value);
        self.fields.push(Field::new(start..self.rewritten.len(), Quoting::Irregular));
    }
}
