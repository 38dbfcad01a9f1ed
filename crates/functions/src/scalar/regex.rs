//! Functions of regular expressions.

use std::rc::Rc;

use firesteel_plan::{DataType, Literal, Result, SparkError};
use regex::CaptureLocations;

use super::Recent;
use super::java_regex::JavaRegex;
use crate::registry::Registry;
use crate::rows::{Str, Strs};
use crate::typed::Typed;

thread_local!(static COMPILED: Recent<JavaRegex> = const { Recent::new() });

fn compile(pattern: &str) -> Result<Rc<JavaRegex>> {
    COMPILED.with(|compiled| compiled.get(pattern, JavaRegex::new))
}

pub(super) fn register(r: &mut Registry) {
    let one = [Literal::Integer(1)];
    r.try_rows::<(Str, Str), bool>("rlike=RLIKE regexp=REGEXP regexp_like=REGEXP_LIKE", |_, (text, pattern)| {
        Ok(Some(compile(pattern)?.for_text(text)?.is_match(text)))
    });
    r.try_rows::<(Str, Str, i32), Str>("regexp_extract", |_, (text, pattern, group)| {
        Ok(Some(extract(text, pattern, group, 1)?.pop().unwrap_or_default().into()))
    })
    .defaults(&one);
    r.try_rows::<(Str, Str, i32), Strs>("$regexp_extract_all", |_, (text, pattern, group)| {
        extract(text, pattern, group, usize::MAX).map(Some)
    });
    r.rule("regexp_extract_all", |b, arguments: [Typed; 3]| {
        b.cast(b.call("$regexp_extract_all", arguments)?, &DataType::array(DataType::String, true))
    })
    .defaults(&one);
    r.try_rows::<(Str, Str), Str>("regexp_substr", |_, (text, pattern)| {
        Ok(extract(text, pattern, 0, 1)?.pop().filter(|found| !found.is_empty()).map(Into::into))
    })
    .nullable();
    r.try_rows::<(Str, Str), i32>("regexp_count", |_, (text, pattern)| {
        Ok(Some(extract(text, pattern, 0, usize::MAX)?.len() as i32))
    });
    r.try_rows::<(Str, Str, Str, i32), Str>("regexp_replace", |_, (text, pattern, replacement, position)| {
        if position != 1 {
            return Err(SparkError::unsupported("`regexp_replace` from a position other than 1"));
        }
        let (mut out, mut done) = (String::new(), 0);
        compile(pattern)?.each_match(text, |groups, start, end| {
            out.push_str(&text[std::mem::replace(&mut done, end)..start]);
            expand(replacement, text, groups, &mut out).map(|()| true)
        })?;
        Ok(Some(if done == 0 && out.is_empty() { text.into() } else { (out + &text[done..]).into() }))
    })
    .defaults(&one);
    r.try_rows::<(Str, Str, i32), Strs>("split", |_, (text, pattern, limit)| {
        let (limit, mut parts, mut done) = (if limit > 0 { limit as usize } else { usize::MAX }, vec![], 0);
        compile(pattern)?.each_match(text, |_, start, end| {
            // An empty match splits nothing off the start, nor does an empty pattern off the end.
            if parts.len() + 1 < limit && end > 0 && !(pattern.is_empty() && end == text.len()) {
                parts.push(&text[std::mem::replace(&mut done, end)..start]);
            }
            Ok(parts.len() + 1 < limit)
        })?;
        parts.push(&text[done..]);
        Ok(Some(parts))
    })
    .defaults(&[Literal::Integer(-1)]);
}

/// One group of each of the first `most` matches. A group that took no part is empty.
fn extract<'a>(text: &'a str, pattern: &str, group: i32, most: usize) -> Result<Vec<&'a str>> {
    let (regex, mut found) = (compile(pattern)?, vec![]);
    regex.each_match(text, |groups, _, _| {
        if !(0..=regex.groups() as i32).contains(&group) {
            let message = format!("'{pattern}' has groups 0 to {}, and no group {group}.", regex.groups());
            return Err(SparkError::runtime("INVALID_PARAMETER_VALUE.REGEX_GROUP_INDEX", message));
        }
        found.push(groups.get(group as usize).map_or("", |(start, end)| &text[start..end]));
        Ok(found.len() < most)
    })?;
    Ok(found)
}

/// Writes a replacement, in which `$1` is a group and a backslash quotes the next character.
fn expand(replacement: &str, text: &str, groups: &CaptureLocations, out: &mut String) -> Result<()> {
    let invalid = || {
        let message =
            format!("In '{replacement}', `$` needs a group's number after it. Write `\\$` for the sign itself.");
        SparkError::runtime("INVALID_REGEXP_REPLACE", message)
    };
    let mut chars = replacement.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' => out.push(chars.next().ok_or_else(invalid)?),
            '$' if chars.peek() == Some(&'{') => return Err(SparkError::unsupported("named groups in a replacement")),
            '$' => {
                // The number is as long as it can be and still name a group.
                let mut group = None;
                while let Some(longer) =
                    chars.peek().and_then(|c| c.to_digit(10)).map(|digit| group.unwrap_or(0) * 10 + digit as usize)
                    && longer < groups.len()
                {
                    group = chars.next().map(|_| longer);
                }
                out.push_str(groups.get(group.ok_or_else(invalid)?).map_or("", |(start, end)| &text[start..end]));
            }
            _ => out.push(c),
        }
    }
    Ok(())
}
