//! Functions of text. Positions count characters from 1.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use datafusion_spark::function::hash;
use firesteel_plan::{DataType, Literal, Result, SparkError};

use super::borrowed;
use crate::binder::Bind;
use crate::call::Arguments;
use crate::registry::Registry;
use crate::rows::{Bytes, Str};
use crate::typed::Typed;

/// The most bytes that a function may make of a short text.
const MAX_LENGTH: usize = 1 << 30;

pub(super) fn register(r: &mut Registry) {
    let space = [Literal::String(" ".into())];
    r.rows::<Str, Str>("upper ucase", |_, text| text.to_uppercase().into());
    r.rows::<Str, Str>("lower lcase", |_, text| text.to_lowercase().into());
    r.rows::<Str, Str>("initcap", |_, text| initcap(text).into());
    r.rows::<Str, i32>("length len char_length character_length", |_, text| text.chars().count() as i32);
    r.rows::<Str, i32>("octet_length", |_, text| text.len() as i32);
    r.rows::<Bytes, i32>("length len char_length character_length octet_length", |_, bytes| bytes.len() as i32);
    r.rule("bit_length", |b, [text]| b.call("*", [b.call("octet_length", [text])?, Typed::int(8)]));
    r.rows::<Str, i32>("ascii", |_, text| text.chars().next().map_or(0, |c| c as i32));
    r.rows::<i64, Str>("chr char", |_, code| {
        (code >= 0).then_some(code as u8 as char).into_iter().collect::<String>().into()
    });
    r.rows::<Str, Str>("$reverse", |_, text| text.chars().rev().collect::<String>().into());

    r.rows::<Bytes, Bytes>("$reverse", |_, bytes| bytes.iter().rev().copied().collect());

    let to_the_end = [Literal::Integer(i32::MAX)];
    r.rows::<(Str, i32, i32), Str>("substring substr", |_, (text, start, length)| {
        substring(text, start, length).into()
    })
    .defaults(&to_the_end);
    r.rows::<(Bytes, i32, i32), Bytes>("substring substr", |_, (bytes, start, length)| {
        let (start, length) = span(start, length, || bytes.len());
        bytes[start.min(bytes.len())..(start + length).min(bytes.len())].into()
    })
    .defaults(&to_the_end);
    r.rows::<(Str, i32), Str>("left", |_, (text, length)| substring(text, 1, length).into());
    r.rows::<(Str, i32), Str>("right", |_, (text, length)| substring(text, -length.max(0), length).into()).nullable();
    r.rows::<(Str, Str, i32), Str>("substring_index", |_, (text, delimiter, count)| {
        let nth = (count.unsigned_abs() as usize).saturating_sub(1);
        let starts = || (0..text.len()).filter(|&at| text.as_bytes()[at..].starts_with(delimiter.as_bytes()));
        match count {
            _ if count == 0 || delimiter.is_empty() => "",
            1.. => starts().nth(nth).map_or(text, |at| &text[..at]),
            _ => starts().nth_back(nth).map_or(text, |at| &text[at + delimiter.len()..]),
        }
        .into()
    });
    r.try_rows::<(Str, Str, i32), Str>("split_part", |_, (text, delimiter, index)| {
        let parts: Vec<_> = if delimiter.is_empty() { vec![text] } else { text.split(delimiter).collect() };
        let at = super::arrays::position(index, parts.len())?;
        Ok(Some(at.map_or("", |at| parts[at]).into()))
    });

    r.rows::<Str, Str>("trim btrim", |_, text| text.trim_matches(' ').into());
    r.rows::<Str, Str>("ltrim", |_, text| text.trim_start_matches(' ').into());
    r.rows::<Str, Str>("rtrim", |_, text| text.trim_end_matches(' ').into());
    r.rows::<(Str, Str), Str>("btrim", |_, (text, set)| text.trim_matches(|c| set.contains(c)).into());
    let trimmed = |side: &str, arguments: &[String]| format!("TRIM({side} {})", arguments.join(" FROM "));
    r.rows::<(Str, Str), Str>("trim=BOTH", |_, (set, text)| text.trim_matches(|c| set.contains(c)).into())
        .prints(trimmed);
    r.rows::<(Str, Str), Str>("ltrim=LEADING", |_, (set, text)| text.trim_start_matches(|c| set.contains(c)).into())
        .prints(trimmed);
    r.rows::<(Str, Str), Str>("rtrim=TRAILING", |_, (set, text)| text.trim_end_matches(|c| set.contains(c)).into())
        .prints(trimmed);
    r.try_rows::<(Str, i32, Str), Str>("lpad rpad", |call, (text, length, pad)| {
        let kept = substring(text, 1, length);
        let missing = limited((length.max(0) as usize).saturating_sub(kept.chars().count()), 4)?;
        let padding: String = pad.chars().cycle().take(missing).collect();
        Ok(Some(if call.name == "lpad" { padding + kept } else { kept.to_owned() + &padding }.into()))
    })
    .defaults(&space);
    r.try_rows::<(Str, i32), Str>("repeat", |_, (text, times)| {
        Ok(Some(text.repeat(limited(times.max(0) as usize, text.len())?).into()))
    });
    r.rule("space", |b, [count]| b.call("repeat", [Typed::string(" "), count]));

    r.rows::<(Str, Str), bool>("contains", |_, (text, part)| text.contains(part));
    r.rows::<(Str, Str), bool>("startswith", |_, (text, part)| text.starts_with(part));
    r.rows::<(Str, Str), bool>("endswith", |_, (text, part)| text.ends_with(part));

    r.rows::<(Str, Str), i32>("instr", |_, (text, part)| locate(part, text, 1));

    r.rows::<(Str, Str, i32), i32>("locate position", |_, (part, text, from)| locate(part, text, from))
        .defaults(&[Literal::Integer(1)]);
    r.rows::<(Str, Str, Str), Str>("replace", |_, (text, from, to)| {
        if from.is_empty() { Cow::from(text) } else { text.replace(from, to).into() }
    })
    .defaults(&[Literal::String(String::new())]);
    r.rows::<(Str, Str, Str), Str>("translate", |_, (text, from, to)| {
        let translate = |c| from.chars().position(|known| known == c).map_or(Some(c), |at| to.chars().nth(at));
        text.chars().filter_map(translate).collect::<String>().into()
    });
    r.rows::<(Str, Str), i32>("levenshtein", |_, (a, b)| {
        datafusion::common::utils::datafusion_strsim::levenshtein(a, b) as i32
    });

    r.lacks("instr", 3..=4);
    r.lacks("levenshtein", 3..=3);
    r.rule("overlay", |b, [text, patch, start, length]| {
        let length =
            b.call("if", [b.call("<", [length.clone(), Typed::int(0)])?, b.call("length", [patch.clone()])?, length])?;
        let head = b.call("substring", [text.clone(), Typed::int(1), b.call("-", [start.clone(), Typed::int(1)])?])?;
        b.call("concat", [head, patch, b.call("substring", [text, b.call("+", [start, length])?])?])
    })
    .defaults(&[Literal::Integer(-1)]);
    r.rows::<(Str, Str), i32>("find_in_set", |_, (text, set)| {
        set.split(',').position(|item| item == text).map_or(0, |at| at as i32 + 1)
    });
    r.variadic("concat", 0, concat).kernel(|_, arguments| join(arguments, true));
    r.variadic("concat_ws", 1, |b, parts| {
        let nullable = parts[0].nullable;
        let parts = parts.into_iter().enumerate().map(|(at, part)| match &part.data_type {
            DataType::Array { element, .. }
                if at > 0 && crate::coercion::casts_implicitly(element, &DataType::String) =>
            {
                b.cast(part, &DataType::array(DataType::String, true))
            }
            _ => b.coerce(part, &DataType::String),
        });
        Ok(b.kernel(parts.collect::<Result<Vec<_>>>()?, DataType::String)?.with_nullable(nullable))
    })
    .kernel(|_, arguments| join(arguments, false))
    .reads_nulls();

    r.rows::<i64, Str>("hex", |_, number| format!("{number:X}").into());
    r.rows::<Str, Str>("hex", |_, text| hex(text.as_bytes()).into());
    r.rows::<Bytes, Str>("hex", |_, bytes| hex(bytes).into());
    let of_bytes = |result: DataType| {
        move |b: &Bind, [bytes]: [Typed; 1]| b.kernel([b.coerce(bytes, &DataType::Binary)?], result.clone())
    };
    r.rule("md5", of_bytes(DataType::String)).kernel(borrowed(datafusion::functions::crypto::md5()));
    r.rule("sha1 sha", of_bytes(DataType::String)).kernel(borrowed(hash::sha1()));
    r.rule("crc32", of_bytes(DataType::Long)).kernel(borrowed(hash::crc32()));
    r.rule("sha2", |b, arguments: [Typed; 2]| b.kernel(arguments, DataType::String))
        .takes(&[DataType::Binary, DataType::Integer])
        .kernel(borrowed(hash::sha2()))
        .nullable();
    r.rows::<Bytes, Str>("base64", |_, bytes| {
        // MIME's lines of 76 characters, each of which stands for 57 bytes.
        let lines = bytes.chunks(57).map(|line| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, line));
        lines.collect::<Vec<_>>().join("\r\n").into()
    });
    r.try_rows::<Str, Bytes>("unbase64", |_, text| {
        let digits: Vec<_> = text.bytes().filter(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte)).collect();
        let bytes = base64::Engine::decode(&base64::prelude::BASE64_STANDARD_NO_PAD, digits);
        bytes
            .map(|bytes| Some(bytes.into()))
            .map_err(|error| SparkError::illegal_argument("", format!("'{text}' is not Base64: {error}")))
    });
    r.try_rows::<Str, Bytes>("unhex", |_, text| {
        let digits: Option<Vec<_>> = text.chars().map(|c| c.to_digit(16)).collect();
        let byte = |pair: &[u32]| pair.iter().fold(0, |byte, &digit| byte << 4 | digit as u8);
        Ok(digits.map(|digits| digits.rchunks(2).rev().map(byte).collect()))
    })
    .nullable();
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

/// `count`, if that many pieces of `size` bytes are not too long a text.
fn limited(count: usize, size: usize) -> Result<usize> {
    if count.saturating_mul(size) > MAX_LENGTH {
        return Err(SparkError::runtime("EXCEED_LIMIT_LENGTH", "A string may be at most 1 GB long."));
    }
    Ok(count)
}

fn initcap(text: &str) -> String {
    let words = text.split(' ').map(|word| {
        let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
        first.to_uppercase() + &rest.to_lowercase()
    });
    words.collect::<Vec<_>>().join(" ")
}

/// The offset and length that `substring` means. A negative start counts from the end, and may lie before the text.
fn span(start: i32, length: i32, size: impl Fn() -> usize) -> (usize, usize) {
    let start = if start < 0 { size() as i64 + i64::from(start) } else { i64::from(start.max(1) - 1) };
    (start.max(0) as usize, (i64::from(length) + start.min(0)).max(0) as usize)
}

fn byte_offset(text: &str, characters: usize) -> usize {
    match text.as_bytes().get(..characters) {
        None => text.len(),
        Some(prefix) if prefix.is_ascii() => characters,
        _ => text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset),
    }
}

fn substring(text: &str, start: i32, length: i32) -> &str {
    let (start, length) = span(start, length, || text.chars().count());
    let rest = &text[byte_offset(text, start)..];
    &rest[..byte_offset(rest, length)]
}

fn locate(part: &str, text: &str, from: i32) -> i32 {
    if from < 1 || part.is_empty() {
        return i32::from(from >= 1);
    }
    let rest = substring(text, from, i32::MAX);
    rest.find(part).map_or(0, |at| from + rest[..at].chars().count() as i32)
}

fn concat(b: &Bind, parts: Vec<Typed>) -> Result<Typed> {
    if parts.iter().any(|part| matches!(part.data_type, DataType::Array { .. })) {
        let (arrays, _) = b.unify(parts, "concat")?;
        return b.call("flatten", [b.call("array", arrays)?]);
    }
    if !parts.is_empty() && parts.iter().all(|part| part.data_type == DataType::Binary) {
        return Err(b.unsupported_for(&DataType::Binary));
    }
    b.kernel(
        parts.into_iter().map(|part| b.coerce(part, &DataType::String)).collect::<Result<Vec<_>>>()?,
        DataType::String,
    )
}

/// `concat` if `plain`. Otherwise `concat_ws`, whose first argument is the separator, and which skips nulls.
fn join(arguments: &Arguments, plain: bool) -> Result<ArrayRef> {
    let (mut builder, mut text) = (StringViewBuilder::with_capacity(arguments.rows), String::new());
    let columns = arguments.arrays.iter().map(|array| match array.as_list_opt::<i32>() {
        Some(list) => (array, Some(list.offsets()), list.values().as_string_view()),
        None => (array, None, array.as_string_view()),
    });
    let columns: Vec<_> = columns.collect();
    let nulls = if plain { arguments.nulls() } else { arguments.full(0)?.logical_nulls() };
    for row in 0..arguments.rows {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            builder.append_null();
            continue;
        }
        let (separator, mut first) = (if plain { "" } else { columns[0].2.value(arguments.at(0, row)) }, true);
        text.clear();
        for (column, (array, offsets, strings)) in columns.iter().enumerate().skip(usize::from(!plain)) {
            let at = arguments.at(column, row);
            let parts = offsets.map_or(at..at + 1, |offsets| offsets[at] as usize..offsets[at + 1] as usize);
            for part in parts.filter(|&part| array.is_valid(at) && strings.is_valid(part)) {
                text.push_str(if std::mem::take(&mut first) { "" } else { separator });
                text.push_str(strings.value(part));
            }
        }
        builder.append_value(&text);
    }
    Ok(Arc::new(builder.finish()))
}
