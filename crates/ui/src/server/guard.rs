//! Who may ask: the checks that every request passes, and the headers that every response gets.

use std::net::IpAddr;

use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::uri::{Authority, Uri};
use axum::http::{Method, Request, StatusCode};
use firesteel_runtime::{Error, Result, SparkConf};

use super::Refusal;

const ALLOWED_HOSTS: &str = "spark.firesteel.ui.allowedHosts";
/// Carries [`Guard::key`]. No other site can read the key, or send this header.
const KEY_HEADER: &str = "x-firesteel-key";

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-cache"),
];

pub struct Guard {
    /// What every path starts with: nothing on loopback, and elsewhere `/` and the token.
    ///
    /// A cookie would reach every other port of the machine, and a parameter would break `uiWebUrl + "/api/v1"`.
    pub root: String,
    /// Given to our own pages, which show it to change anything.
    pub key: String,
    is_loopback: bool,
    names: Vec<String>,
}

fn random() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::io("cannot make a token", std::io::Error::other(error.to_string())))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Takes the same time wherever they differ.
fn is_same(given: &[u8], secret: &str) -> bool {
    blake3::hash(given) == blake3::hash(secret.as_bytes())
}

impl Guard {
    /// `host` is the one in the printed address.
    pub fn new(conf: &SparkConf, bound: IpAddr, host: &str) -> Result<Self> {
        let given = conf.get(ALLOWED_HOSTS).unwrap_or_default().split(',');
        Ok(Self {
            root: if bound.is_loopback() { String::new() } else { format!("/{}", random()?) },
            key: random()?,
            is_loopback: bound.is_loopback(),
            names: given.chain([host, "localhost"]).map(|name| name.trim().to_ascii_lowercase()).collect(),
        })
    }

    /// Takes the token off the path of a request that may pass.
    pub fn admit<B>(&self, request: &mut Request<B>) -> Result<(), Refusal> {
        let forbidden = |why: String| Err(Refusal(StatusCode::FORBIDDEN, why));
        // Another site can point its own name at this machine, and its pages could then read ours.
        let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        if !host.is_some_and(|host| self.is_ours(&host.host().to_ascii_lowercase())) {
            return forbidden(format!("This server does not answer to that host name. Add it to {ALLOWED_HOSTS}."));
        }
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let rest = target.split_at_checked(self.root.len()).filter(|(root, _)| is_same(root.as_bytes(), &self.root));
        let Some(uri) = rest.and_then(|(_, rest)| Uri::try_from(format!("/{}", rest.trim_start_matches('/'))).ok())
        else {
            return forbidden("This address lacks the token. Use the address that the application printed.".into());
        };
        *request.uri_mut() = uri;
        let has_key = request.headers().get(KEY_HEADER).is_some_and(|key| is_same(key.as_bytes(), &self.key));
        if !matches!(*request.method(), Method::GET | Method::HEAD) && !has_key {
            return forbidden("Only this server's own pages can change anything. Load the page again.".into());
        }
        Ok(())
    }

    fn is_ours(&self, host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || !self.is_loopback)
            || self.names.iter().any(|name| name == host)
    }
}

pub fn protect(headers: &mut HeaderMap) {
    headers.extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
}
