//! URLs, as `java.net` reads them: by RFC 2396, with nothing normalised, and as forms are encoded.

use std::net::Ipv6Addr;

use firesteel_plan::{Result, SparkError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::call::Call;
use crate::cast::Mode;
use crate::error::cure;
use crate::registry::Registry;
use crate::rows::Str;
use crate::typed::Typed;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_').remove(b' ');

pub(super) fn register(r: &mut Registry) {
    r.try_rows::<(Str, Str), Str>("parse_url", |call, (url, part)| {
        let Some(url) = Url::checked(call, url)? else { return Ok(None) };
        Ok(match (part, url.path, url.query) {
            ("FILE", Some(path), Some(query)) => Some(format!("{path}?{query}").into()),
            ("FILE" | "PATH", path, _) => path.map(Into::into),
            ("QUERY", _, query) => query.map(Into::into),
            ("PROTOCOL", ..) => url.scheme.map(Into::into),
            ("AUTHORITY", ..) => url.authority.map(Into::into),
            ("USERINFO", ..) => url.authority.and_then(server).and_then(|(user, _)| user).map(Into::into),
            ("HOST", ..) => url.authority.and_then(server).map(|(_, host)| host.into()),
            ("REF", ..) => url.fragment.map(Into::into),
            _ => None,
        })
    })
    .nullable();
    r.try_rows::<(Str, Str, Str), Str>("parse_url", |call, (url, part, key)| {
        let url = if part == "QUERY" { Url::checked(call, url)? } else { None };
        let Some(query) = url.and_then(|url| url.query) else { return Ok(None) };
        // Spark does not quote the key, so it is a pattern.
        Ok(super::regex::extract(query, &format!("(&|^){key}=([^&]*)"), 2, 1)?.pop().map(Into::into))
    })
    .nullable();
    r.rule("try_parse_url", |b, arguments: [Typed; 2]| b.with_mode(Mode::Try).call("parse_url", arguments));
    r.rule("try_parse_url", |b, arguments: [Typed; 3]| b.with_mode(Mode::Try).call("parse_url", arguments));

    r.rows::<Str, Str>("url_encode", |_, text| utf8_percent_encode(text, ESCAPED).to_string().replace(' ', "+").into())
        .nullable();
    r.try_rows::<Str, Str>("url_decode try_url_decode", |call, text| match has_whole_escapes(text) {
        true => Ok(Some(percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned().into())),
        false if call.name.starts_with("try") => Ok(None),
        false => {
            let message =
                format!("In '{text}', `%` needs two hexadecimal digits. Use `try_url_decode` to get NULL instead.");
            Err(SparkError::illegal_argument("CANNOT_DECODE_URL", message))
        }
    })
    .nullable();
}

fn has_whole_escapes(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2)
}

/// Whether `text` has only escapes, characters that are never reserved, and those in `reserved`.
fn is_legal(text: &str, reserved: &str) -> bool {
    let is_other = |c: char| !c.is_ascii() && !c.is_control() && !c.is_whitespace();
    let legal =
        |c: char| c.is_ascii_alphanumeric() || "_-!.~'()*%;:&=+$,".contains(c) || reserved.contains(c) || is_other(c);
    text.chars().all(legal) && has_whole_escapes(text)
}

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

fn split_off(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl<'a> Url<'a> {
    fn checked(call: &Call, text: &'a str) -> Result<Option<Self>> {
        let invalid =
            || SparkError::illegal_argument("INVALID_URL", format!("'{text}' is not a URL. {}", cure("try_parse_url")));
        Self::parse(text).map_or_else(|| call.fail(invalid), |url| Ok(Some(url)))
    }

    fn parse(text: &'a str) -> Option<Self> {
        let is_free = |text: &str| is_legal(text, "/?@[]");
        let (mut rest, fragment) = split_off(text, '#');
        let mut url = Self { fragment, ..Self::default() };
        fragment.is_none_or(is_free).then_some(())?;
        if let Some((scheme, after)) = rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            let is_word = scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            (url.scheme, rest) = (Some((is_word && scheme.starts_with(char::is_alphabetic)).then_some(scheme)?), after);
            if !rest.starts_with('/') {
                return (!rest.is_empty() && is_free(rest)).then_some(url);
            }
        }
        (rest, url.query) = split_off(rest, '?');
        if let Some(after) = rest.strip_prefix("//") {
            let authority;
            (authority, rest) = after.split_at(after.find('/').unwrap_or(after.len()));
            let is_all = after.is_empty() && url.query.or(fragment).is_none();
            (!is_all && (is_legal(authority, "@") || server(authority).is_some())).then_some(())?;
            url.authority = Some(authority).filter(|authority| !authority.is_empty());
        }
        (is_legal(rest, "/@") && url.query.is_none_or(is_free)).then_some(Self { path: Some(rest), ..url })
    }
}

/// The user and the host, if the authority names a server.
fn server(authority: &str) -> Option<(Option<&str>, &str)> {
    let (user, rest) = authority.split_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
    let (host, port) = rest.split_at(rest.find(']').map(|at| at + 1).or(rest.find(':')).unwrap_or(rest.len()));
    let is_number = |digits: &str| digits.bytes().all(|c| c.is_ascii_digit());
    let is_port = |digits: &str| digits.is_empty() || is_number(digits) && digits.parse::<i32>().is_ok();
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
    };
    let name = host.strip_suffix('.').unwrap_or(host);
    let is_host = match host.strip_prefix('[').and_then(|address| address.strip_suffix(']')) {
        Some(address) => split_off(address, '%').0.parse::<Ipv6Addr>().is_ok(),
        None if host.split('.').count() == 4
            && host.split('.').all(|byte| is_number(byte) && byte.parse::<u8>().is_ok()) =>
        {
            true
        }
        None => {
            name.split('.').all(is_label)
                && name.rsplit_once('.').is_none_or(|(_, last)| last.starts_with(char::is_alphabetic))
        }
    };
    let has_port = port.is_empty() || port.strip_prefix(':').is_some_and(is_port);
    (is_host && has_port && user.is_none_or(|user| is_legal(user, ""))).then_some((user, host))
}
