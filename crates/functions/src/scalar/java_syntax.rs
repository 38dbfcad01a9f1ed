//! Rewrites a regular expression of Java's in the syntax of the `regex` and `fancy-regex` crates.
//!
//! Nothing is passed through. Flags are applied here and every character is spelled out, because the dialects read the
//! same text differently: Java's classes and its ignoring of case stop at ASCII, and it has five line ends.

use firesteel_plan::{Result, SparkError};

use super::java_classes::{NOTHING, property, shorthand};

const MAX_NESTING: usize = 50;

/// Java's `$`, `(?m)$` and `(?m)^`. None of them matches inside `\r\n`, and the last does not match at the end.
const END: &str = r"(?=(?:\r\n|(?<!\r)\n|[\r\x85\x{2028}\x{2029}])?\z)";
const LINE_END: &str = r"(?=(?<!\r)\n|[\r\x85\x{2028}\x{2029}]|\z)";
const LINE_START: &str = r"(?:(?<![^\n\r\x85\x{2028}\x{2029}])(?!(?<=\r)\n|\z))";

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    unicode_case: bool,
    unicode_classes: bool,
    dot_all: bool,
    multiline: bool,
    unix_lines: bool,
    comments: bool,
}

#[derive(Default)]
pub(super) struct Translation {
    pub text: String,
    pub groups: usize,
    pub names: Vec<(String, usize)>,
    /// Whether only a backtracking engine can run it.
    pub backtracks: bool,
    /// Whether it has a multi-line anchor.
    pub by_lines: bool,
    /// Whether it has `\G`.
    pub continues: bool,
    /// Whether a backreference ignores case beyond ASCII.
    pub unicode_case: bool,
}

/// Unless `exact`, anchors are those of the `regex` crate, which agree with Java's on all but a few texts.
pub(super) fn translate(pattern: &str, exact: bool) -> Result<Translation> {
    let mut rest = unquote(pattern);
    rest.reverse();
    let mut parser = Parser { pattern, rest, exact, flags: Flags::default(), depth: 0, out: Translation::default() };
    parser.alternatives()?;
    if parser.rest.is_empty() { Ok(parser.out) } else { Err(parser.invalid("a `)` closes nothing")) }
}

/// Replaces each `\Q...\E` by escapes.
fn unquote(pattern: &str) -> Vec<char> {
    let (mut chars, mut out, mut quoted) = (pattern.chars().peekable(), vec![], false);
    while let Some(c) = chars.next() {
        match c {
            '\\' if chars.next_if_eq(if quoted { &'E' } else { &'Q' }).is_some() => quoted = !quoted,
            _ if quoted => out.extend(spelled(c.into()).chars()),
            '\\' => out.extend([c].into_iter().chain(chars.next())),
            _ => out.push(c),
        }
    }
    out
}

fn spelled(code: u32) -> String {
    format!(r"\x{{{code:x}}}")
}

enum Escape {
    Code(u32),
    Class(String),
    /// A letter or digit that stands for no character.
    Other(char),
}

struct Parser<'a> {
    pattern: &'a str,
    /// What is unread, last character first.
    rest: Vec<char>,
    exact: bool,
    flags: Flags,
    depth: usize,
    out: Translation,
}

impl Parser<'_> {
    fn invalid(&self, why: &str) -> SparkError {
        let message = format!("'{}' is not a regular expression: {why}.", self.pattern);
        SparkError::runtime("INVALID_PARAMETER_VALUE.PATTERN", message)
    }

    fn lacking(&self, what: &str) -> SparkError {
        SparkError::unsupported(format!("{what} in the regular expression '{}'", self.pattern))
    }

    fn peek(&mut self) -> Option<char> {
        let mut in_comment = false;
        while let Some(&c) = self.rest.last().filter(|_| self.flags.comments) {
            in_comment = c == '#' || in_comment && !matches!(c, '\n' | '\r');
            if !in_comment && !matches!(c, ' ' | '\t'..='\r') {
                break;
            }
            self.rest.pop();
        }
        self.rest.last().copied()
    }

    fn next(&mut self) -> Option<char> {
        self.peek().and_then(|_| self.rest.pop())
    }

    fn eat(&mut self, c: char) -> bool {
        self.peek() == Some(c) && self.rest.pop().is_some()
    }

    fn until(&mut self, end: char) -> Result<String> {
        let at =
            self.rest.iter().rposition(|&c| c == end).ok_or_else(|| self.invalid(&format!("`{end}` is missing")))?;
        Ok(self.rest.drain(at..).skip(1).rev().collect())
    }

    /// Reads as many digits as keep the number within `most`, up to `count`, continuing from `value`.
    fn digits(&mut self, mut value: Option<u32>, radix: u32, count: usize, most: u32) -> Option<u32> {
        for _ in 0..count {
            let digit = self.peek().and_then(|c| c.to_digit(radix));
            let Some(longer) = digit.map(|digit| value.unwrap_or(0) * radix + digit).filter(|&n| n <= most) else {
                break;
            };
            value = self.rest.pop().map(|_| longer);
        }
        value
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.lacking(&format!("more than {MAX_NESTING} levels of brackets")));
        }
        self.depth += 1;
        read(self).inspect(|_| self.depth -= 1)
    }

    /// Writes what needs backtracking.
    fn fancy(&mut self, text: &str) {
        self.out.backtracks = true;
        self.out.text += text;
    }

    fn alternatives(&mut self) -> Result<()> {
        while let Some(c) = self.peek().filter(|&c| c != ')') {
            let start = self.out.text.len();
            if c == '{' {
                // Java lets a count repeat nothing.
                self.quantifier(start)?;
                self.out.text.truncate(start);
            } else if self.eat('|') {
                self.out.text.push('|');
            } else if self.atom()? {
                self.quantifier(start)?;
            }
        }
        Ok(())
    }

    /// Gives false for `(?i)` and the like, which are nothing to repeat.
    fn atom(&mut self) -> Result<bool> {
        let Flags { dot_all, unix_lines, multiline, .. } = self.flags;
        match self.next().unwrap_or_default() {
            '(' => return self.nested(Self::group),
            '[' => {
                let class = self.class()?;
                self.write_class(&class);
            }
            '.' if dot_all => self.out.text += "(?s:.)",
            '.' if unix_lines => self.out.text += r"[^\n]",
            '.' => self.out.text += r"[^\n\r\x85\x{2028}\x{2029}]",
            '^' if !multiline => self.out.text += r"(?:\A)",
            '^' => self.anchor(true, [(r"(?:(?m:^)(?!\z))", "(?m:^)"), (LINE_START, "(?mR:^)")]),
            '$' if multiline => self.anchor(true, [("(?m:$)", "(?m:$)"), (LINE_END, "(?mR:$)")]),
            '$' => self.end(),
            c @ ('*' | '+' | '?') => return Err(self.invalid(&format!("`{c}` repeats nothing; `\\{c}` is the sign"))),
            '\\' => match self.escape()? {
                Escape::Code(code) => self.literal(code),
                Escape::Class(class) => self.out.text += &class,
                Escape::Other(c) => self.assertion(c)?,
            },
            c => self.literal(c.into()),
        }
        Ok(true)
    }

    fn end(&mut self) {
        self.anchor(false, [(r"(?=\n?\z)", r"(?:\z)"), (END, r"(?:\z)")]);
    }

    /// `forms` are the exact and the usual one, first where only `\n` ends a line.
    fn anchor(&mut self, by_lines: bool, forms: [(&str, &str); 2]) {
        let (exact, usual) = forms[usize::from(!self.flags.unix_lines)];
        self.out.by_lines |= by_lines;
        if self.exact { self.fancy(exact) } else { self.out.text += usual }
    }

    fn literal(&mut self, code: u32) {
        match char::from_u32(code) {
            Some(c) if !self.flags.ignore_case || !c.is_alphabetic() => self.out.text += &spelled(code),
            _ => self.write_class(&format!("[{}]", self.range(code, code))),
        }
    }

    fn write_class(&mut self, class: &str) {
        let folds = self.flags.ignore_case && self.flags.unicode_case;
        self.out.text += &if folds { format!("(?i:{class})") } else { class.to_owned() };
    }

    fn quantifier(&mut self, start: usize) -> Result<()> {
        let Some(c @ ('*' | '+' | '?' | '{')) = self.peek() else { return Ok(()) };
        self.rest.pop();
        self.out.text.push(c);
        if c == '{' {
            let counts = self.until('}')?;
            let (least, most) = counts.split_once(',').filter(|(_, most)| !most.is_empty()).unzip();
            let count = |text: &str| text.parse::<u32>().ok().filter(|_| !text.starts_with('+'));
            let least = count(least.unwrap_or(counts.strip_suffix(',').unwrap_or(&counts)));
            if least.is_none() || most.is_some_and(|most| count(most) < least) {
                return Err(self.invalid("`{` must start a count such as {2,5}; `\\{` is the sign"));
            }
            self.out.text += &(counts + "}");
        }
        if self.eat('?') {
            self.out.text.push('?');
        } else if self.eat('+') {
            self.out.text.insert_str(start, "(?>");
            self.fancy(")");
        }
        Ok(())
    }

    fn group(&mut self) -> Result<bool> {
        let outer = self.flags;
        if !self.eat('?') {
            self.out.groups += 1;
            self.out.text.push('(');
        } else if let Some(kind @ ('=' | '!' | '>')) = self.peek() {
            self.rest.pop();
            self.fancy(&format!("(?{kind}"));
        } else if !self.eat('<') {
            if !self.read_flags()? {
                return Ok(false);
            }
            self.out.text += "(?:";
        } else if let Some(kind @ ('=' | '!')) = self.peek() {
            self.rest.pop();
            self.fancy(&format!("(?<{kind}"));
        } else {
            let name = self.until('>')?;
            let is_word = name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_ascii_alphanumeric());
            if !is_word || self.out.names.iter().any(|(known, _)| *known == name) {
                return Err(self.invalid("each group needs its own name, of letters and digits"));
            }
            self.out.groups += 1;
            self.out.names.push((name, self.out.groups));
            self.out.text.push('(');
        }
        self.alternatives()?;
        self.next().ok_or_else(|| self.invalid("a `(` is not closed"))?;
        self.out.text.push(')');
        self.flags = outer;
        Ok(true)
    }

    /// Gives true if a group follows the flags.
    fn read_flags(&mut self) -> Result<bool> {
        let mut on = true;
        loop {
            match self.next() {
                Some('-') if on => on = false,
                Some('d') => self.flags.unix_lines = on,
                Some('i') => self.flags.ignore_case = on,
                Some('m') => self.flags.multiline = on,
                Some('s') => self.flags.dot_all = on,
                Some('u') => self.flags.unicode_case = on,
                Some('x') => self.flags.comments = on,
                Some('U') => (self.flags.unicode_classes, self.flags.unicode_case) = (on, on),
                Some('c') => return Err(self.lacking("the flag `c`")),
                Some(end @ (':' | ')')) => return Ok(end == ':'),
                _ => return Err(self.invalid("Java has no such flag or kind of group after `(?`")),
            }
        }
    }

    /// Reads what follows `[`.
    fn class(&mut self) -> Result<String> {
        let not = if self.rest.pop_if(|c| *c == '^').is_some() { "^" } else { "" };
        // The operands of `&&`.
        let mut sets = vec![String::new()];
        loop {
            let item = match self.next().ok_or_else(|| self.invalid("a `[` is not closed"))? {
                ']' if sets != [""] => break,
                '[' => self.nested(Self::class)?,
                '&' if self.eat('&') => {
                    sets.push(String::new());
                    continue;
                }
                c => match self.member(c)? {
                    Escape::Code(low) => self.range_from(low)?,
                    Escape::Class(class) => class,
                    Escape::Other(c) => return Err(self.invalid(&format!("`\\{c}` cannot be in a class"))),
                },
            };
            sets.last_mut().into_iter().for_each(|set| *set += &item);
        }
        sets.retain(|set| !set.is_empty());
        if sets.is_empty() { Err(self.invalid("a class is empty")) } else { Ok(format!("[{not}{}]", sets.join("&&"))) }
    }

    fn member(&mut self, first: char) -> Result<Escape> {
        if first == '\\' { self.escape() } else { Ok(Escape::Code(first.into())) }
    }

    fn range_from(&mut self, low: u32) -> Result<String> {
        if self.peek() != Some('-') || matches!(self.rest[..], [.., '[' | ']', _] | [_]) {
            return Ok(self.range(low, low));
        }
        self.rest.pop();
        let first = self.next().unwrap_or_default();
        match self.member(first)? {
            Escape::Code(high) if high >= low => Ok(self.range(low, high)),
            _ => Err(self.invalid("a range must end with a character that is not before its first")),
        }
    }

    /// Leaves out the surrogates, which no text holds, and adds the other case of ASCII letters.
    fn range(&self, low: u32, high: u32) -> String {
        let parts = [(0, 0xd7ff, 0), (0xe000, 0x10ffff, 0), (0x41, 0x5a, 0x20), (0x61, 0x7a, 0x20)];
        let parts = parts[..if self.flags.ignore_case { 4 } else { 2 }].iter().filter_map(|&(from, to, flip)| {
            let (low, high) = (low.max(from), high.min(to));
            (low <= high).then(|| format!("{}-{}", spelled(low ^ flip), spelled(high ^ flip)))
        });
        parts.reduce(|all, part| all + &part).unwrap_or_else(|| NOTHING.to_owned())
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Result<Escape> {
        let c = self.rest.pop().ok_or_else(|| self.invalid("it ends with a backslash"))?;
        let class = |class: &str| Escape::Class(format!("[{}{class}]", if c.is_ascii_uppercase() { "^" } else { "" }));
        if let Some(members) = shorthand(c.to_ascii_lowercase(), self.flags.unicode_classes) {
            return Ok(class(members));
        }
        let code = match c {
            'p' | 'P' => {
                let name = if self.eat('{') { self.until('}')? } else { self.next().into_iter().collect() };
                let found = property(&name, self.flags.unicode_classes, self.flags.ignore_case);
                let found = found.map_err(|()| self.lacking(&format!("the class `{name}`")))?;
                return Ok(class(&found.ok_or_else(|| self.invalid(&format!("there is no class `{name}`")))?));
            }
            '0' => self.digits(None, 8, 3, 0o377),
            'c' => self.rest.pop().map(|c| u32::from(c) ^ 64),
            'x' if self.eat('{') => u32::from_str_radix(&self.until('}')?, 16).ok().filter(|&code| code <= 0x10ffff),
            'x' => self.hexadecimal(2),
            'u' => match self.hexadecimal(4) {
                Some(high @ 0xd800..0xdc00)
                    if matches!(self.rest[..], [.., 'c'..='f' | 'C'..='F', 'd' | 'D', 'u', '\\']) =>
                {
                    self.rest.truncate(self.rest.len() - 2);
                    self.hexadecimal(4).map(|low| 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff))
                }
                code => code,
            },
            'a' => Some(7),
            'e' => Some(27),
            'f' => Some(12),
            'n' => Some(10),
            'r' => Some(13),
            't' => Some(9),
            'N' | 'X' => return Err(self.lacking(&format!("`\\{c}`"))),
            _ if c.is_ascii_alphanumeric() => return Ok(Escape::Other(c)),
            _ => Some(c.into()),
        };
        code.map(Escape::Code).ok_or_else(|| self.invalid(&format!("`\\{c}` is not followed by a character's code")))
    }

    fn hexadecimal(&mut self, count: usize) -> Option<u32> {
        (0..count).try_fold(0, |code, _| Some(code * 16 + self.next()?.to_digit(16)?))
    }

    fn assertion(&mut self, c: char) -> Result<()> {
        let group = match c {
            '1'..='9' => self.digits(c.to_digit(10), 10, 5, self.out.groups as u32).map(|group| group as usize),
            'k' if self.eat('<') => {
                let name = self.until('>')?;
                let group = self.out.names.iter().find(|(known, _)| *known == name);
                Some(group.ok_or_else(|| self.invalid(&format!("no group before it is named `{name}`")))?.1)
            }
            _ => None,
        };
        match c {
            _ if let Some(group) = group => {
                self.out.unicode_case |= self.flags.unicode_case;
                self.fancy(&format!(r"(?{}:\{group})", if self.flags.ignore_case { "i" } else { "" }));
            }
            'b' if self.rest.ends_with(&['g', '{']) => return Err(self.lacking("`\\b{g}`")),
            'A' | 'b' | 'B' | 'z' => self.out.text += &format!(r"(?:\{c})"),
            'G' => {
                self.out.continues = true;
                self.fancy(r"\G");
            }
            'R' => self.out.text += r"(?:\r\n|[\n-\r\x85\x{2028}\x{2029}])",
            'Z' => self.end(),
            _ => return Err(self.invalid(&format!("Java has no `\\{c}`"))),
        }
        Ok(())
    }
}
