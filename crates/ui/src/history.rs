//! The history server: the applications of a folder of event logs.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use firesteel_runtime::storage::remote::block_on;
use firesteel_runtime::storage::{self, FileStatus, Place, list_recursive, name};
use firesteel_runtime::{Error, Result, SparkConf};
use parking_lot::Mutex;
use serde_json::json;

use crate::api::{self, Answer};
use crate::event_log::{DEFAULT_DIRECTORY, Listing, Replay, is_part};
use crate::server::{Applications, Server, Site};
use crate::status::Status;
use crate::store::Summary;

const DIRECTORY: &str = "spark.history.fs.logDirectory";
const PORT: &str = "spark.history.ui.port";
const MAX_OPEN: &str = "spark.history.retainedApplications";

/// How long a look at the files serves.
const FRESH: Duration = Duration::from_millis(250);
/// Logs that are looked at together, since on a store each takes several requests.
const READERS: usize = 16;

/// It serves until it is dropped.
pub struct HistoryServer(Server);

impl HistoryServer {
    /// Shows the logs in `spark.history.fs.logDirectory`.
    pub fn start(conf: SparkConf) -> Result<Self> {
        let is_unknown = |key: &&str| key.starts_with("spark.history.") && ![DIRECTORY, PORT, MAX_OPEN].contains(key);
        if let Some(key) = conf.iter().map(|(key, _)| key).find(is_unknown) {
            return Err(Error::Unsupported(format!("{key}. The settings are {DIRECTORY}, {PORT} and {MAX_OPEN}.")));
        }
        storage::settings::load(&conf)?;
        // A bad setting or folder fails now, and not at the first request.
        Status::without_events(&conf)?;
        let default = format!("file:{DEFAULT_DIRECTORY}");
        let directory = storage::qualify(conf.get(DIRECTORY).unwrap_or(&default))?;
        children(&directory)?;
        let max_open = conf.count(MAX_OPEN)?.unwrap_or(4);
        let (logs, scanned, open) = Default::default();
        let history = History { conf: conf.clone(), directory, max_open, logs, scanned, open };
        Server::start(&conf, PORT, 18080, Site { applications: Box::new(Mutex::new(history)), driver: None }).map(Self)
    }

    pub fn url(&self) -> &str {
        &self.0.url
    }
}

pub fn routes() -> Router<Arc<Site>> {
    async fn unreadable(State(site): State<Arc<Site>>) -> Answer {
        let logs = site.applications.unreadable()?;
        api::json(Vec::from_iter(logs.iter().map(|(name, cause)| json!({"name": name, "cause": cause}))))
    }
    Router::new().route("/api/v1/unreadable", get(unreadable))
}

struct History {
    conf: SparkConf,
    directory: String,
    max_open: usize,
    /// By path. Only a listing adds one, so an id from a request never becomes a path.
    logs: BTreeMap<String, Log>,
    scanned: Option<Instant>,
    /// The one used last comes last.
    open: VecDeque<Open>,
}

#[derive(Clone)]
struct Log {
    /// While it stays the same, so does the summary.
    listing: Option<Listing>,
    summary: Result<Summary>,
}

/// A log that has been replayed.
struct Open {
    path: String,
    listing: Listing,
    replay: Replay,
    status: Arc<Status>,
    checked: Instant,
}

impl Applications for Mutex<History> {
    fn list(&self) -> Result<Vec<Summary>> {
        off_server(|| self.lock().scan_if_stale())?;
        let history = self.lock();
        let mut summaries = Vec::from_iter(history.shown().filter_map(|(_, summary)| summary.ok().cloned()));
        summaries.sort_by_key(|summary| std::cmp::Reverse(summary.started));
        Ok(summaries)
    }

    fn unreadable(&self) -> Result<Vec<(String, String)>> {
        off_server(|| self.lock().scan_if_stale())?;
        let history = self.lock();
        Ok(history.shown().filter_map(|(path, summary)| Some((name(path).into(), summary.err()?))).collect())
    }

    fn find(&self, id: &str) -> Result<Option<Arc<Status>>> {
        off_server(|| self.lock().find(id))
    }

    fn live(&self) -> Option<Arc<Status>> {
        None
    }
}

/// A store's client waits on futures, which would never wake inside one of the server's own.
fn off_server<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|_| Err(panicked()))
}

fn panicked() -> Error {
    Error::Internal("reading an event log panicked".into())
}

/// A running application may replace a file between its listing and its reading.
fn retrying<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..3 {
        match read() {
            Err(Error::Io { is_bad_data: false, .. }) => {}
            done => return done,
        }
    }
    read()
}

impl History {
    /// Each log's summary, or why it has none. Of two with one id, the first is shown.
    fn shown(&self) -> impl Iterator<Item = (&str, Result<&Summary, String>)> {
        let mut paths = HashMap::new();
        self.logs.iter().map(move |(path, log)| {
            let summary = log.summary.as_ref().map_err(Error::to_string).and_then(|summary| {
                let first = *paths.entry(&summary.id).or_insert(path);
                let copy = || format!("It is of the same application as {}.", name(first));
                (first == path).then_some(summary).ok_or_else(copy)
            });
            (path.as_str(), summary)
        })
    }

    fn scan_if_stale(&mut self) -> Result<()> {
        if self.scanned.is_some_and(|scanned| scanned.elapsed() < FRESH) { Ok(()) } else { self.scan() }
    }

    fn scan(&mut self) -> Result<()> {
        let found = Vec::from_iter(children(&self.directory)?);
        let look = |(path, files): &(String, Option<Vec<FileStatus>>)| {
            Some((path.clone(), examine(path, files.clone(), self.logs.get(path))?))
        };
        let logs = std::thread::scope(|scope| {
            let shares = found.chunks(found.len().div_ceil(READERS).max(1));
            let readers =
                Vec::from_iter(shares.map(|share| scope.spawn(|| Vec::from_iter(share.iter().filter_map(look)))));
            readers.into_iter().map(|reader| reader.join().map_err(|_| panicked())).collect::<Result<Vec<_>>>()
        })?;
        (self.logs, self.scanned) = (logs.into_iter().flatten().collect(), Some(Instant::now()));
        self.open.retain(|open| self.logs.contains_key(&open.path));
        Ok(())
    }

    fn path_of(&self, id: &str) -> Option<String> {
        let has_id = |log: &Log| log.summary.as_ref().is_ok_and(|summary| summary.id == id);
        self.logs.iter().find(|(_, log)| has_id(log)).map(|(path, _)| path.clone())
    }

    fn find(&mut self, id: &str) -> Result<Option<Arc<Status>>> {
        if self.path_of(id).is_none() {
            self.scan()?;
        }
        let refusal = |error: &Error| Error::Invalid(format!("The event log of {id} cannot be read. {error}"));
        let Some(path) = self.path_of(id) else {
            let named = self.logs.iter().find(|(path, _)| name(path) == id);
            return named.and_then(|(_, log)| log.summary.as_ref().err()).map_or(Ok(None), |error| Err(refusal(error)));
        };
        let mut open = self.open.iter().position(|open| open.path == path).and_then(|at| self.open.remove(at));
        self.open.drain(..(self.open.len() + 1).saturating_sub(self.max_open));
        if open.as_ref().is_none_or(|open| open.checked.elapsed() > FRESH)
            && let Err(error) = retrying(|| self.catch_up(&path, &mut open))
        {
            // The damage lies where a summary does not look, so the list learns of it here.
            if !matches!(error, Error::Io { is_bad_data: false, .. }) {
                self.logs.entry(path).and_modify(|log| log.summary = Err(error.clone()));
            }
            return Err(refusal(&error));
        }
        let status = open.as_ref().map(|open| open.status.clone());
        self.open.extend(open);
        Ok(status)
    }

    fn catch_up(&self, path: &str, open: &mut Option<Open>) -> Result<()> {
        let Some(listing) = Listing::new(path, &list_recursive(path)?)? else {
            *open = None;
            return Ok(());
        };
        // One that was taken for crashed has come back, or its files were replaced.
        open.take_if(|open| open.listing != listing && open.status.store().ended.is_some());
        let open = match open {
            Some(open) => open,
            None => {
                let (status, replay) = (Arc::new(Status::without_events(&self.conf)?), Replay::default());
                open.insert(Open {
                    path: path.into(),
                    listing: listing.clone(),
                    replay,
                    status,
                    checked: Instant::now(),
                })
            }
        };
        let mut store = open.status.store();
        if store.ended.is_none() {
            open.replay.catch_up(&listing, &mut store)?;
        }
        (open.listing, open.checked) = (listing, Instant::now());
        Ok(())
    }
}

/// The paths of what may be logs, each with its files if they came with the same listing.
///
/// Real folders are listed one by one, so that one which is closed to this user hides no other.
fn children(directory: &str) -> Result<BTreeMap<String, Option<Vec<FileStatus>>>> {
    let failed = |error| Error::io(format_args!("cannot list the event logs in {directory}"), error);
    let child = |name: &str| format!("{}/{name}", directory.trim_end_matches('/'));
    let mut children = BTreeMap::<_, Option<Vec<_>>>::new();
    match Place::of(directory)? {
        Place::Local(folder) => {
            for entry in std::fs::read_dir(folder).map_err(failed)? {
                children.insert(child(&entry.map_err(failed)?.file_name().to_string_lossy()), None);
            }
        }
        Place::Remote(ref place) if let Some(hdfs) = place.hdfs() => {
            let listed = block_on(hdfs.list_status(&format!("/{}", place.key), false));
            let entries = listed.map_err(|error| failed(std::io::Error::other(error)))?;
            children.extend(entries.iter().map(|entry| (child(name(&entry.path)), None)));
        }
        Place::Remote(_) => {
            for file in list_recursive(directory)? {
                let first = file.path.strip_prefix(directory).and_then(|rest| rest.split('/').nth(1));
                children.entry(child(first.unwrap_or_default())).or_default().get_or_insert_default().push(file);
            }
        }
    }
    children.retain(|path, _| !name(path).starts_with(['.', '_']));
    let is_one_log = children.keys().any(|path| is_part(name(path)));
    Ok(if is_one_log { [(directory.to_owned(), None)].into() } else { children })
}

/// None if nothing is there yet, or any longer.
fn examine(path: &str, mut files: Option<Vec<FileStatus>>, known: Option<&Log>) -> Option<Log> {
    if let Some(Log { summary: Ok(Summary { ended: Some(_), is_crashed: false, .. }), .. }) = known {
        return known.cloned();
    }
    let examined = retrying(|| {
        let files = files.take().map_or_else(|| list_recursive(path), Ok)?;
        let Some(listing) = Listing::new(path, &files)? else { return Ok(None) };
        if let Some(known) = known.filter(|known| known.listing.as_ref() == Some(&listing)) {
            return Ok(Some(known.clone()));
        }
        match listing.summary() {
            Err(error @ Error::Io { is_bad_data: false, .. }) => Err(error),
            summary => Ok(Some(Log { listing: Some(listing), summary })),
        }
    });
    examined.unwrap_or_else(|error| Some(Log { listing: None, summary: Err(error) }))
}
