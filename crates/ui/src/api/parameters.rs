//! What a request says in its path and its query. As in Spark, a parameter that a path does not know is ignored.

use std::collections::{BTreeMap, HashMap};

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use chrono::{DateTime, NaiveDate};
use serde::Serialize;
use serde_json::json;

use super::unknown;
use crate::server::Refusal;
use crate::store::Time;

/// Each is a number in every row of a summary.
const MAX_QUANTILES: usize = 101;

pub struct Parameters {
    path: HashMap<String, String>,
    query: Vec<(String, String)>,
}

impl<S: Send + Sync> FromRequestParts<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let query =
            url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Ok(Self {
            query,
            path: Path::from_request_parts(parts, state).await.map(|Path(path)| path).unwrap_or_default(),
        })
    }
}

fn invalid(name: &str, expected: &str, text: &str) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, format!("The parameter {name} must be {expected}, but is {text:?}."))
}

/// The statuses that were asked for. If none was, all are.
pub struct Wanted(Vec<&'static str>);

impl Wanted {
    pub fn has(&self, status: impl Serialize) -> bool {
        self.0.is_empty() || self.0.iter().any(|&wanted| json!(status) == wanted)
    }
}

impl Parameters {
    pub fn segment(&self, name: &str) -> Option<&str> {
        self.path.get(name).map(String::as_str)
    }

    /// The record whose id the path gives as `{kind}`.
    pub fn record<'a, T>(&self, kind: &str, records: &'a BTreeMap<u64, T>) -> Result<(&'a u64, &'a T), Refusal> {
        let id = self.segment(kind).unwrap_or_default();
        id.parse().ok().and_then(|id| records.get_key_value(&id)).ok_or_else(|| unknown(kind, id))
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn parse<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        self.all(name).next().map(|text| parse(text).ok_or_else(|| invalid(name, expected, text))).transpose()
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool, Refusal> {
        Ok(self.parse(name, "true or false", |text| text.to_ascii_lowercase().parse().ok())?.unwrap_or(default))
    }

    pub fn offset(&self) -> Result<usize, Refusal> {
        Ok(self.parse("offset", "a whole number from 0 up", |text| text.parse().ok())?.unwrap_or(0))
    }

    pub fn length(&self, name: &str, default: usize) -> Result<usize, Refusal> {
        let parse = |text: &str| if text == "-1" { Some(usize::MAX) } else { text.parse().ok() };
        Ok(self.parse(name, "a whole number from 0 up, or -1 for all", parse)?.unwrap_or(default))
    }

    pub fn statuses(&self, name: &str, known: &[&'static str]) -> Result<Wanted, Refusal> {
        let find = |text| {
            let found = known.iter().find(|status| status.eq_ignore_ascii_case(text));
            found.copied().ok_or_else(|| invalid(name, &format!("one of {}", known.join(", ")), text))
        };
        self.all(name).map(find).collect::<Result<_, _>>().map(Wanted)
    }

    pub fn quantiles(&self, default: &[f64]) -> Result<Vec<f64>, Refusal> {
        let quantile = |text: &str| text.trim().parse().ok().filter(|quantile| (0.0..=1.0).contains(quantile));
        let parse = |text: &str| {
            text.split(',').map(quantile).collect::<Option<Vec<_>>>().filter(|all| all.len() <= MAX_QUANTILES)
        };
        let expected = format!("up to {MAX_QUANTILES} numbers from 0 to 1, as in 0.05,0.5,0.95");
        Ok(self.parse("quantiles", &expected, parse)?.unwrap_or_else(|| default.into()))
    }

    pub fn date(&self, name: &str) -> Result<Option<Time>, Refusal> {
        self.parse(name, "a date such as 2026-02-10 or 2026-02-03T16:42:40.000GMT", |text| {
            // A plus that was not escaped has become a space.
            let zoned = text.replace(' ', "+").replace("UTC", "GMT").replace("GMT+", "+").replace("GMT-", "-");
            let time = match DateTime::parse_from_str(&zoned.replace("GMT", "Z"), "%Y-%m-%dT%H:%M:%S%.f%#z") {
                Ok(time) => time.to_utc(),
                Err(_) => text.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0)?.and_utc(),
            };
            Some(time.timestamp_micros().max(0) as Time)
        })
    }
}
