//! From values on a tape back to standard JSON.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::parser::plain_until;
use super::{Kind, Tape};
use crate::text::{put, write_double};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Each member of an object has a line of its own.
    pub pretty: bool,
    pub sort_keys: bool,
    /// Otherwise a fraction passes through a double, as it does in Spark, and `1.50` becomes `1.5`.
    pub keep_numbers: bool,
}

impl Layout {
    pub const COMPACT: Self = Self { pretty: false, sort_keys: false, keep_numbers: false };

    pub fn text(self, tape: &Tape, node: usize) -> String {
        let mut out = String::new();
        self.write(tape, node, 0, &mut out);
        out
    }

    /// `depth` counts the objects around the value.
    pub fn write(self, tape: &Tape, node: usize, depth: usize, out: &mut String) {
        let space = if self.pretty { " " } else { "" };
        match tape.kind(node) {
            Kind::String => quote(&tape.text(node), out),
            Kind::Integer | Kind::Float if !self.keep_numbers => number(&tape.text(node), tape.kind(node), out),
            Kind::Array => {
                out.push('[');
                for (position, child) in tape.children(node).enumerate() {
                    out.extend([if position > 0 { "," } else { "" }, space]);
                    self.write(tape, child, depth, out);
                }
                out.extend([space, "]"]);
            }
            Kind::Object => {
                let mut members: Vec<(Cow<str>, usize)> = tape.members(node).collect();
                if self.sort_keys {
                    members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
                }
                out.push('{');
                for (position, (name, value)) in members.iter().enumerate() {
                    out.extend((position > 0).then_some(','));
                    self.new_line(depth + 1, out);
                    quote(name, out);
                    out.extend([space, ":", space]);
                    self.write(tape, *value, depth + 1, out);
                }
                if members.is_empty() {
                    out.push_str(space)
                } else {
                    self.new_line(depth, out)
                }
                out.push('}');
            }
            _ => out.push_str(&tape.text(node)),
        }
    }

    fn new_line(self, depth: usize, out: &mut String) {
        if self.pretty {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", depth));
        }
    }
}

fn number(text: &str, kind: Kind, out: &mut String) {
    if kind == Kind::Integer {
        let digits = text.trim_start_matches(['-', '0']);
        return out.extend(if digits.is_empty() {
            ["", "0"]
        } else {
            [&text[..usize::from(text.starts_with('-'))], digits]
        });
    }
    let value = text.parse().unwrap_or(f64::NAN);
    let mark = (!value.is_finite()).then_some('"');
    out.extend(mark);
    write_double(out, value);
    out.extend(mark);
}

/// Writes a string in quotes, with the fewest escapes.
pub fn quote(mut text: &str, out: &mut String) {
    out.push('"');
    loop {
        let at = plain_until(text.as_bytes(), 0, b'"');
        out.push_str(&text[..at]);
        let Some(&byte) = text.as_bytes().get(at) else { return out.push('"') };
        out.push('\\');
        match b"\"\\\x08\x0c\n\r\t".iter().position(|&known| known == byte) {
            Some(known) => out.push(char::from(br#""\bfnrt"#[known])),
            None => put(out, format_args!("u{byte:04X}")),
        }
        text = &text[at + 1..];
    }
}
