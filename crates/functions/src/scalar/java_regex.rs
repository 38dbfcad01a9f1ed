//! Java's regular expressions, translated for the `regex` crate. What it cannot do, such as looking around, is refused.

use std::iter::Peekable;
use std::str::Chars;

use firesteel_plan::{Result, SparkError};
use regex::{CaptureLocations, Regex};

const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

pub(super) struct JavaRegex {
    regex: Regex,
    /// Java's `$` also matches before a line end that is last in the text. This is for such texts.
    for_ended_lines: Option<Regex>,
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<Self> {
        let refuse = |why: &str| SparkError::unsupported(format!("the regular expression '{pattern}' ({why})"));
        let [plain, for_lines] = [r"\z", "(?mR:$)"].map(|end| translate(pattern, end).map_err(refuse));
        let (plain, for_lines) = (plain?, for_lines?);
        let compile =
            |text: &str| Regex::new(text).map_err(|error| refuse(error.to_string().lines().last().unwrap_or_default()));
        Ok(Self {
            regex: compile(&plain)?,
            for_ended_lines: (plain != for_lines).then(|| compile(&for_lines)).transpose()?,
        })
    }

    pub fn for_text(&self, text: &str) -> Result<&Regex> {
        let Some(for_lines) = self.for_ended_lines.as_ref().filter(|_| text.ends_with(LINE_ENDS)) else {
            return Ok(&self.regex);
        };
        let line = text.strip_suffix('\n').unwrap_or(text);
        if line.strip_suffix('\r').unwrap_or(line).contains(LINE_ENDS) {
            return Err(SparkError::unsupported(
                "`$` in a regular expression on several lines that end with a line break",
            ));
        }
        Ok(for_lines)
    }

    /// Calls `found` for each match until it gives false. Unlike Rust, Java finds an empty match right after another.
    pub fn each_match(
        &self,
        text: &str,
        mut found: impl FnMut(&CaptureLocations, usize, usize) -> Result<bool>,
    ) -> Result<()> {
        let regex = self.for_text(text)?;
        let (mut groups, mut from) = (regex.capture_locations(), 0);
        while let Some(whole) = (from <= text.len()).then(|| regex.captures_read_at(&mut groups, text, from)).flatten()
        {
            if !found(&groups, whole.start(), whole.end())? {
                break;
            }
            let step = if whole.is_empty() { text[whole.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 };
            from = whole.end() + step;
        }
        Ok(())
    }

    pub fn groups(&self) -> usize {
        self.regex.captures_len() - 1
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    dot_all: bool,
    multiline: bool,
}

type Input<'a> = Peekable<Chars<'a>>;

/// `end` stands for `$`. The error names what is lacking.
fn translate(pattern: &str, end: &str) -> Result<String, &'static str> {
    let (mut chars, mut out) = (pattern.chars().peekable(), String::new());
    let (mut flags, mut enclosing, mut classes) = (Flags::default(), vec![], 0);
    while let Some(c) = chars.next() {
        match c {
            '\\' => escape(&mut chars, &mut out)?,
            '[' => {
                classes += 1;
                out.push(c);
                out.extend(chars.next_if_eq(&'^'));
                out.extend(chars.next_if_eq(&']').map(|_| r"\]"));
                out.extend(chars.next_if_eq(&':').map(|_| r"\:"));
            }
            ']' if classes > 0 => {
                classes -= 1;
                out.push(c);
            }
            '-' if classes > 0 && chars.peek() == Some(&'-') => return Err("`--` in a class"),
            '~' => out.push_str(r"\~"),
            // Java ignores case only in ASCII.
            _ if flags.ignore_case && !c.is_ascii() && classes > 0 => return Err("`(?i)` with a class beyond ASCII"),
            _ if flags.ignore_case && !c.is_ascii() => out.push_str(&format!("(?-i:{c})")),
            _ if classes > 0 => out.push(c),
            '(' => {
                let outer = flags;
                if group(&mut chars, &mut out, &mut flags)? {
                    enclosing.push(outer);
                }
            }
            ')' => {
                flags = enclosing.pop().unwrap_or(flags);
                out.push(c);
            }
            '.' if flags.dot_all => out.push_str("(?s:.)"),
            '.' => out.push_str(r"[^\n\r\x85\x{2028}\x{2029}]"),
            '^' if flags.multiline => return Err("`^` in multi-line mode"),
            '$' => out.push_str(if flags.multiline { "(?mR:$)" } else { end }),
            '*' | '+' | '?' | '}' if chars.peek() == Some(&'+') => return Err("possessive quantifiers"),
            _ => out.push(c),
        }
    }
    Ok(out)
}

/// Reads what follows `(`. Gives false for `(?i)` and the like, which open no group.
fn group(chars: &mut Input, out: &mut String, flags: &mut Flags) -> Result<bool, &'static str> {
    if chars.next_if_eq(&'?').is_none() {
        out.push('(');
        return Ok(true);
    }
    let mut on = true;
    loop {
        match chars.next() {
            Some('<') if chars.peek().is_some_and(char::is_ascii_alphabetic) => {
                out.push_str("(?<");
                return Ok(true);
            }
            Some('<' | '=' | '!' | '>') => return Err("looking ahead or behind"),
            Some('-') => on = false,
            Some('i') => flags.ignore_case = on,
            Some('s') => flags.dot_all = on,
            Some('m') => flags.multiline = on,
            Some(end @ (':' | ')')) => {
                out.push_str(if flags.ignore_case { "(?i" } else { "(?-i" });
                out.push(end);
                return Ok(end == ':');
            }
            _ => return Err("flags other than i, m and s"),
        }
    }
}

/// Reads what follows a backslash. Java's shorthand classes hold only ASCII.
fn escape(chars: &mut Input, out: &mut String) -> Result<(), &'static str> {
    let literal = |c: char| format!(r"\x{{{:x}}}", c as u32);
    let c = chars.next().ok_or("a backslash at the end")?;
    let not = if c.is_ascii_uppercase() { "^" } else { "" };
    out.push_str(&match c {
        'd' | 'D' => format!("[{not}0-9]"),
        'w' | 'W' => format!("[{not}0-9A-Za-z_]"),
        's' | 'S' => format!(r"[{not} \t-\r]"),
        'a' | 'f' | 'n' | 'r' | 't' | 'x' | 'u' | 'b' | 'B' | 'A' | 'z' => format!(r"\{c}"),
        'p' | 'P' => {
            let name: String = match chars.next_if_eq(&'{') {
                Some(_) => chars.take_while(|&c| c != '}').collect(),
                None => chars.take(1).collect(),
            };
            match name.as_str() {
                "Alnum" | "Alpha" | "ASCII" | "Blank" | "Cntrl" | "Digit" | "Graph" | "Lower" | "Print" | "Punct"
                | "Space" | "Upper" | "XDigit" => format!("[{not}[:{}:]]", name.to_lowercase()),
                _ if name.len() <= 2 => format!(r"\{c}{{{name}}}"),
                _ => return Err("Unicode scripts, blocks and properties"),
            }
        }
        'Q' => {
            let mut quoted = String::new();
            while let Some(c) = chars.next().filter(|&c| c != '\\' || chars.next_if_eq(&'E').is_none()) {
                quoted += &literal(c);
            }
            quoted
        }
        '1'..='9' | 'k' => return Err("backreferences"),
        _ if c.is_ascii_alphanumeric() => return Err("an escape that has no translation"),
        _ => literal(c),
    });
    Ok(())
}
