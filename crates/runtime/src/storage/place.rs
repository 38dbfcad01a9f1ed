//! What a path names.
//!
//! A qualified path is an absolute local path, or a URL with no empty, `.` or `..` part. As in Hadoop, nothing in it is
//! percent-encoded.

use std::fmt::Write;
use std::path::PathBuf;

use super::{Remote, settings, stores};
use crate::{Error, Result};

pub enum Place {
    Local(PathBuf),
    Remote(Remote),
}

impl Place {
    /// Takes a qualified path. One with no scheme is local.
    pub fn of(path: &str) -> Result<Self> {
        if is_local(path) { local_path(path).map(Self::Local) } else { Remote::of(path).map(Self::Remote) }
    }
}

/// A URL's scheme, and what follows the colon.
fn scheme(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once(':')?;
    let is_name = !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    (is_name && (rest.starts_with('/') || scheme.eq_ignore_ascii_case("file"))).then_some((scheme, rest))
}

/// Whether a qualified path is on this machine's file system.
pub fn is_local(path: &str) -> bool {
    path.starts_with('/') || scheme(path).is_none_or(|(scheme, _)| scheme.eq_ignore_ascii_case("file"))
}

/// The scheme and authority of a qualified path, which may be empty, and the rest.
pub(super) fn split_origin(path: &str) -> (&str, &str) {
    let Some(authority) = scheme(path).and_then(|(_, rest)| rest.strip_prefix("//")) else { return ("", path) };
    path.split_at(path.len() - authority.len() + authority.find('/').unwrap_or(authority.len()))
}

/// The absolute path that a plain path or a `file:` URL names. Other schemes are refused.
pub fn local_path(url: &str) -> Result<PathBuf> {
    let path = match scheme(url) {
        None => url,
        Some((_, rest)) if is_local(url) => match rest.strip_prefix("//") {
            None => rest,
            Some(path) if path.starts_with('/') => path,
            Some(path) if path.starts_with("localhost/") => &path["localhost".len()..],
            Some(_) => return Err(Error::Invalid(format!("{url} names a host. Write file:///absolute/path."))),
        },
        Some(_) => return Err(Error::Unsupported(format!("{} here. Use a local path.", qualify(url)?))),
    };
    if path.is_empty() {
        return Err(Error::Invalid("The path is empty. Name a file or a directory.".into()));
    }
    let absolute = std::path::absolute(path).map_err(|error| Error::io(format_args!("resolving {url}"), error))?;
    Ok(absolute.components().collect())
}

/// The qualified form of what a user typed. A path with no scheme is on the file system of `fs.defaultFS`.
pub fn qualify(path: &str) -> Result<String> {
    let default = settings::get("fs.defaultFS").filter(|url| !is_local(url));
    let default = default.as_deref().map(|url| split_origin(url).0);
    match (scheme(path), default) {
        (Some((scheme, rest)), _) if !is_local(path) => normal_url(&scheme.to_ascii_lowercase(), rest, default),
        (None, Some(origin)) if path.starts_with('/') => qualify(&format!("{origin}{path}")),
        (None, Some(origin)) if !path.is_empty() => {
            let user = ["HADOOP_USER_NAME", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
            let unknown = || Error::Invalid(format!("{path} is relative to a user's home. Set HADOOP_USER_NAME."));
            qualify(&format!("{origin}/user/{}/{path}", user.ok_or_else(unknown)?))
        }
        // The scheme keeps a second qualification from moving the path to the default file system.
        _ => Ok(format!("{}{}", if default.is_some() { "file://" } else { "" }, text(local_path(path)?)?)),
    }
}

fn normal_url(scheme: &str, rest: &str, default: Option<&str>) -> Result<String> {
    let (authority, path) =
        rest.strip_prefix("//").map_or(("", rest), |rest| rest.split_once('/').unwrap_or((rest, "")));
    let default = default.and_then(|origin| origin.strip_prefix(scheme)?.strip_prefix("://"));
    let authority = if authority.is_empty() { default.unwrap_or_default() } else { authority };
    stores::check_origin(scheme, authority)?;
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    Ok(parts.iter().fold(format!("{scheme}://{authority}"), |url, part| url + "/" + part))
}

/// Whether `path` is `root`, or lies under it.
pub fn is_within(path: &str, root: &str) -> bool {
    path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || root.ends_with('/'))
}

/// A qualified path as Hadoop prints it, such as `file:/a b`.
pub fn shown(path: &str) -> String {
    if is_local(path) { format!("file:{}", split_origin(path).1) } else { path.to_owned() }
}

/// A qualified path as `input_file_name` gives it, such as `file:///a%20b`.
pub fn uri(path: &str) -> String {
    let (origin, rest) = split_origin(path);
    let mut uri = String::with_capacity(path.len() + "file://".len());
    uri.push_str(if origin.is_empty() { "file://" } else { origin });
    for c in rest.chars() {
        match c {
            ' ' | '"' | '#' | '%' | '<' | '>' | '?' | '[' | '\\' | ']' | '^' | '`' | '{' | '|' | '}' => {}
            _ if c.is_control() || c.is_whitespace() => {}
            _ => {
                uri.push(c);
                continue;
            }
        }
        c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(uri, "%{byte:02X}"));
    }
    uri
}

pub(super) fn text(path: PathBuf) -> Result<String> {
    let invalid = |path: std::ffi::OsString| format!("The name of {} is not UTF-8. Rename it.", path.display());
    path.into_os_string().into_string().map_err(|path| Error::Invalid(invalid(path)))
}

/// The last part of a path.
pub fn name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}
