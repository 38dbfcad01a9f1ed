//! The paths of `get_json_object`, such as `$.orders[*]['unit price']`.

use super::{Kind, Layout, Tape};

pub struct Path(Vec<Step>);

enum Step {
    Key(String),
    Index(usize),
    /// `[*]`
    Each,
}

/// What becomes of the value at the end of the path.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// A string loses its quotes, and a single match of `[*]` needs no array.
    Bare,
    Json,
    /// The elements of arrays take their place.
    Flat,
}

impl Path {
    /// `None` if the text is no path, or one that Spark matches with nothing, as it does `$.*`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut rest, mut steps) = (text.strip_prefix('$')?, vec![]);
        while !rest.is_empty() {
            let key = |name: &str| {
                Some(name.trim_start())
                    .filter(|name| !name.is_empty() && *name != "*")
                    .map(|name| Step::Key(name.into()))
            };
            let step;
            (step, rest) = if let Some(after) = rest.trim_start().strip_prefix("['") {
                let (name, after) = after.split_once('\'')?;
                (key(name)?, after.strip_prefix(']')?)
            } else if let Some(after) = rest.strip_prefix('.') {
                let (name, after) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
                (key(name)?, after)
            } else {
                match rest.strip_prefix('[')?.split_once(']')? {
                    ("*", after) => (Step::Each, after),
                    (index, after) if !index.contains('+') => (Step::Index(index.trim_start().parse().ok()?), after),
                    _ => return None,
                }
            };
            steps.push(step);
        }
        Some(Self(steps))
    }

    /// Writes what the path leads to, and returns whether it leads to anything.
    pub fn extract(&self, tape: &Tape, root: usize, out: &mut String) -> bool {
        follow(tape, root, &self.0, Style::Bare, out)
    }
}

fn follow(tape: &Tape, node: usize, steps: &[Step], style: Style, out: &mut String) -> bool {
    let matches = |rest: &[Step], style, out: &mut String| {
        tape.children(node).filter(|&child| follow(tape, child, rest, style, out)).count()
    };
    match (tape.kind(node), steps) {
        (Kind::String, []) if style == Style::Bare => out.push_str(&tape.text(node)),
        (Kind::Array, []) if style == Style::Flat => return matches(&[], style, out) > 0,
        (_, []) => {
            separate(out);
            Layout::COMPACT.write(tape, node, 0, out);
        }
        (Kind::Object, [Step::Key(key), rest @ ..]) => {
            let mut found = tape.members(node).filter(|(name, value)| name == key && tape.kind(*value) != Kind::Null);
            return found.any(|(_, value)| follow(tape, value, rest, style, out));
        }
        (Kind::Array, [Step::Index(index), rest @ ..]) => {
            let style = if matches!(rest, [Step::Each, ..]) { Style::Json } else { style };
            return tape.children(node).nth(*index).is_some_and(|child| follow(tape, child, rest, style, out));
        }
        (Kind::Array, [Step::Each, rest @ ..]) => {
            let (rest, inner, always_array) = match rest {
                [Step::Each, rest @ ..] => (rest, Style::Flat, true),
                _ => (rest, if style == Style::Flat { style } else { Style::Json }, style == Style::Json),
            };
            let mut items = String::new();
            let count = matches(rest, inner, &mut items);
            if always_array || count > 0 {
                separate(out);
                out.extend(if always_array || count > 1 { ["[", &items, "]"] } else { ["", &items, ""] });
            }
            return count > 0;
        }
        _ => return false,
    }
    true
}

/// `out` holds nothing but the earlier items of the same array.
fn separate(out: &mut String) {
    out.extend((!out.is_empty()).then_some(','));
}
