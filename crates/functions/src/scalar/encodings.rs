//! Bytes as text and back: hexadecimal, Base64, Base32 and character sets.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};
use data_encoding::{BASE32, HEXUPPER};
use firesteel_plan::{DataType, Result, SparkError};

use crate::binder::Bind;

use crate::cast::Mode;
use crate::error::mismatch;
use crate::registry::Registry;
use crate::rows::{Bytes, Str};
use crate::typed::Typed;

static LENIENT_BASE64: LazyLock<GeneralPurpose> = LazyLock::new(|| {
    let config = NO_PAD.with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, config)
});

pub(super) fn register(r: &mut Registry) {
    r.rule("hex", |b, [value]| match value.data_type {
        DataType::Null => b.call("$hex_long", [value]),
        _ if crate::types::TypeClass::is_numeric(&value.data_type) => b.call("$hex_long", [value]),
        _ => b.call("$hex", [bytes_of(b, value)?]),
    });
    r.rows::<i64, Str>("$hex_long", |_, number| format!("{number:X}").into());
    r.rows::<Bytes, Str>("$hex", |_, bytes| hex(bytes).into());
    r.try_rows::<Str, Bytes>("unhex", |_, text| Ok(unhex(text).map(Into::into))).nullable();
    r.rule("base64", |b, bytes: [Typed; 1]| {
        b.call(if b.conf.flag("spark.sql.chunkBase64String.enabled") { "$base64_lines" } else { "$base64" }, bytes)
    });
    r.rows::<Bytes, Str>("$base64", |_, bytes| STANDARD.encode(bytes).into());
    r.rows::<Bytes, Str>("$base64_lines", |_, bytes| {
        // MIME's lines of 76 characters, each of which stands for 57 bytes.
        bytes.chunks(57).map(|line| STANDARD.encode(line)).collect::<Vec<_>>().join("\r\n").into()
    });
    r.try_rows::<Str, Bytes>("unbase64", |_, text| {
        let message = || format!("'{text}' is not Base64. Use `try_to_binary` to get NULL instead.");
        Ok(Some(unbase64(text).ok_or_else(|| SparkError::illegal_argument("", message()))?.into()))
    });
    r.rows::<Bytes, Str>("to_base32", |_, bytes| BASE32.encode(bytes).into());
    r.rows::<Str, Bytes>("from_base32", |_, text| unbase32(text).into());
    r.rule("to_binary try_to_binary", |b, [text]| to_binary(b, text, Typed::string("hex")));
    r.rule("to_binary try_to_binary", |b, [text, format]| to_binary(b, text, format));
    r.try_rows::<(Str, Str), Bytes>("$to_binary", |call, (text, format)| {
        let is_plain = || text.trim_end_matches('=').chars().all(|c| is_base64(c) || c.is_whitespace());
        match if format == "hex" { unhex(text) } else { unbase64(text).filter(|_| is_plain()) } {
            Some(bytes) => Ok(Some(bytes.into())),
            None => call.fail(|| {
                let message = format!("'{text}' is not {format}. Use `try_to_binary` to get NULL instead.");
                SparkError::illegal_argument("CONVERSION_INVALID_INPUT", message)
            }),
        }
    });

    r.rule("encode decode", |b, [value, charset]| {
        let flag = |key| Typed::value(b.conf.flag(key), DataType::Boolean);
        let [aliases, replaces] = ["spark.sql.legacy.javaCharsets", "spark.sql.legacy.codingErrorAction"].map(flag);
        b.call(&format!("${}", b.name), [value, charset, aliases, replaces])
    })
    .nullable();
    r.try_rows::<(Str, Str, bool, bool), Bytes>("$encode", |_, (text, name, aliases, replaces)| {
        Charset::named(name, aliases)?.encode(text, replaces).map(Some).ok_or_else(|| malformed(name))
    });
    r.try_rows::<(Bytes, Str, bool, bool), Str>("$decode", |_, (bytes, name, aliases, replaces)| {
        Charset::named(name, aliases)?.decode(bytes, replaces).map(Some).ok_or_else(|| malformed(name))
    });

    for name in ["is_valid_utf8", "make_valid_utf8", "validate_utf8", "try_validate_utf8"] {
        r.rule(name, |b, [text]| b.call(&format!("${}", b.name), [bytes_of(b, text)?])).nullable();
    }
    r.rows::<Bytes, bool>("$is_valid_utf8", |_, bytes| str::from_utf8(bytes).is_ok());
    r.rows::<Bytes, Str>("$make_valid_utf8", |_, bytes| String::from_utf8_lossy(bytes));
    r.try_rows::<Bytes, Str>("$try_validate_utf8", |_, bytes| Ok(str::from_utf8(bytes).ok().map(Into::into)));
    r.try_rows::<Bytes, Str>("$validate_utf8", |_, bytes| {
        str::from_utf8(bytes).map(|text| Some(text.into())).map_err(|_| {
            let message = format!("X'{}' is not UTF-8. Use `try_validate_utf8` to get NULL instead.", hex(bytes));
            SparkError::illegal_argument("INVALID_UTF8_STRING", message)
        })
    });
}

/// The bytes of a value's text.
fn bytes_of(b: &Bind, value: Typed) -> Result<Typed> {
    b.cast(b.coerce(value, &DataType::String)?, &DataType::Binary)
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    HEXUPPER.encode(bytes)
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let byte =
        |pair: &[u8]| pair.iter().try_fold(0, |byte, &digit| Some(byte << 4 | char::from(digit).to_digit(16)? as u8));
    text.as_bytes().rchunks(2).rev().map(byte).collect()
}

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '/')
}

/// Skips foreign characters, as MIME does. Padding may be left out, but must be right if it is there.
fn unbase64(text: &str) -> Option<Vec<u8>> {
    let (body, padding) = text.split_at(text.find('=').unwrap_or(text.len()));
    let digits: String = body.matches(is_base64).collect();
    let needed = ["", "", "==", "="][digits.len() % 4];
    let padded = !needed.is_empty() && padding.starts_with(needed) && !padding.contains(is_base64);
    (padding.is_empty() || padded).then(|| LENIENT_BASE64.decode(digits).ok())?
}

/// Skips foreign characters and drops spare bits, as Spark's decoder does.
fn unbase32(text: &str) -> Vec<u8> {
    let (mut out, mut bits, mut count) = (vec![], 0u32, 0usize);
    for c in text.bytes().take_while(|&c| c != b'=') {
        let digit = match c.to_ascii_uppercase() {
            c @ b'A'..=b'Z' => c - b'A',
            c @ b'2'..=b'7' => c - b'2' + 26,
            _ => continue,
        };
        (bits, count) = (bits << 5 | u32::from(digit), count + 5);
        out.extend((count % 8 < 5).then(|| (bits >> (count % 8)) as u8));
    }
    // A lone last digit gives one more byte.
    out.extend((count % 40 == 5).then_some((bits >> 2) as u8));
    out
}

fn to_binary(b: &Bind, text: Typed, format: Typed) -> Result<Typed> {
    let (format, tries) = (b.constant(b.coerce(format, &DataType::String)?)?, b.name.starts_with("try"));
    match format.as_str().map(str::to_lowercase).as_deref() {
        Some("utf-8" | "utf8") => Ok(bytes_of(b, text)?.with_nullable(true)),
        Some(format @ ("hex" | "base64")) => {
            let nullable = text.nullable || tries || format == "hex";
            let b = b.with_mode(if tries { Mode::Try } else { Mode::Ansi });
            Ok(b.call("$to_binary", [text, Typed::string(format)])?.with_nullable(nullable))
        }
        Some(format) if !tries => Err(mismatch(
            "INVALID_ARG_VALUE",
            format!("`to_binary` knows 'hex', 'base64' and 'utf-8', not '{format}'."),
        )),
        _ => Typed::null(&DataType::Binary),
    }
}

fn malformed(charset: &str) -> SparkError {
    let message = format!("A value is not valid in {charset}. Is that the right character set?");
    SparkError::runtime("MALFORMED_CHARACTER_CODING", message)
}

#[derive(Clone, Copy)]
enum Charset {
    /// One byte for each character, up to this one.
    Narrow(u8),
    Utf8,
    /// With no byte order of its own, it is big-endian unless a mark says otherwise.
    Utf16 {
        little_endian: Option<bool>,
    },
    Utf32,
}

impl Charset {
    /// With `aliases`, Spark takes any name that Java knows.
    fn named(name: &str, aliases: bool) -> Result<Self> {
        let others = [("UTF8", "UTF-8"), ("ASCII", "US-ASCII"), ("LATIN1", "ISO-8859-1"), ("UTF16", "UTF-16")];
        let name =
            others.iter().find(|other| aliases && other.0.eq_ignore_ascii_case(name)).map_or(name, |other| other.1);
        let known = [
            ("UTF-8", Self::Utf8),
            ("US-ASCII", Self::Narrow(0x7f)),
            ("ISO-8859-1", Self::Narrow(0xff)),
            ("UTF-16", Self::Utf16 { little_endian: None }),
            ("UTF-16BE", Self::Utf16 { little_endian: Some(false) }),
            ("UTF-16LE", Self::Utf16 { little_endian: Some(true) }),
            ("UTF-32", Self::Utf32),
        ];
        known.iter().find(|known| known.0.eq_ignore_ascii_case(name)).map(|known| known.1).ok_or_else(|| {
            if aliases {
                return SparkError::unsupported(format!("the character set {name}"));
            }
            let message = format!("'{name}' is none of the character sets {}.", known.map(|known| known.0).join(", "));
            SparkError::illegal_argument("INVALID_PARAMETER_VALUE.CHARSET", message)
        })
    }

    fn encode(self, text: &str, replaces: bool) -> Option<Cow<'_, [u8]>> {
        Some(match self {
            Self::Utf8 => text.as_bytes().into(),
            Self::Narrow(most) => {
                let byte = |c| u8::try_from(c).ok().filter(|&byte| byte <= most).or(replaces.then_some(b'?'));
                text.chars().map(byte).collect::<Option<_>>()?
            }
            Self::Utf16 { little_endian } => {
                let mark = (little_endian.is_none() && !text.is_empty()).then_some(0xfeff);
                let bytes = if little_endian == Some(true) { u16::to_le_bytes } else { u16::to_be_bytes };
                mark.into_iter().chain(text.encode_utf16()).flat_map(bytes).collect()
            }
            Self::Utf32 => text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        })
    }

    fn decode(self, bytes: &[u8], replaces: bool) -> Option<Cow<'_, str>> {
        let mend = |c: Option<char>| c.or(replaces.then_some(char::REPLACEMENT_CHARACTER));
        let cut_short = |unit| (!bytes.len().is_multiple_of(unit)).then_some(None);
        match self {
            Self::Utf8 if replaces => Some(String::from_utf8_lossy(bytes)),
            Self::Utf8 => str::from_utf8(bytes).ok().map(Into::into),
            Self::Narrow(most) => bytes.iter().map(|&byte| mend((byte <= most).then_some(char::from(byte)))).collect(),
            Self::Utf16 { little_endian } => {
                let units = code_units::<2>(bytes, little_endian).map(|unit| unit as u16);
                char::decode_utf16(units).map(Result::ok).chain(cut_short(2)).map(mend).collect()
            }
            Self::Utf32 => code_units::<4>(bytes, None).map(char::from_u32).chain(cut_short(4)).map(mend).collect(),
        }
    }
}

fn code_units<const N: usize>(bytes: &[u8], little_endian: Option<bool>) -> impl Iterator<Item = u32> {
    let unit = |mut bytes: [u8; N], little_endian| {
        if little_endian {
            bytes.reverse();
        }
        bytes.iter().fold(0, |unit, &byte| unit << 8 | u32::from(byte))
    };
    let (units, _) = bytes.as_chunks::<N>();
    let is_mark =
        |&order: &bool| little_endian.is_none() && units.first().is_some_and(|&first| unit(first, order) == 0xfeff);
    let marked = [false, true].into_iter().find(is_mark);
    units[usize::from(marked.is_some())..].iter().map(move |&bytes| unit(bytes, little_endian.or(marked) == Some(true)))
}
