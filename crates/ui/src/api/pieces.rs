//! JSON that is made as it is sent, because a stage's tasks can take 100 MB.

use std::convert::Infallible;
use std::iter::once;

use axum::body::Body;
use axum::response::IntoResponse;

use super::{Answer, JSON};

pub type Pieces = Box<dyn Iterator<Item = String> + Send>;

pub fn piece(text: impl ToString) -> Pieces {
    Box::new(once(text.to_string()))
}

/// With commas between the items.
pub fn joined(open: String, items: impl Iterator<Item = Pieces> + Send + 'static, close: &str) -> Pieces {
    let items = items.enumerate().flat_map(|(at, item)| (at > 0).then(|| ",".into()).into_iter().chain(item));
    Box::new(once(open).chain(items).chain(once(close.into())))
}

pub fn send(mut pieces: Pieces) -> Answer {
    let chunks =
        std::iter::from_fn(move || Some(String::from_iter(pieces.by_ref().take(64))).filter(|text| !text.is_empty()));
    Ok((JSON, Body::from_stream(futures::stream::iter(chunks.map(Ok::<_, Infallible>)))).into_response())
}
