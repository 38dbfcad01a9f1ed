//! A reader's or writer's options. Each is taken by the code that obeys it, and any that is left over is refused.

use std::str::FromStr;

use datafusion::common::utils::datafusion_strsim::levenshtein;
use firesteel_plan::{Result, SparkError};

pub struct Options {
    /// Such as "CSV reader".
    owner: String,
    left: firesteel_plan::Options,
    known: Vec<&'static str>,
}

impl Options {
    pub fn new(owner: String, options: &firesteel_plan::Options) -> Self {
        Self { owner, left: options.clone(), known: Vec::new() }
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.left.remove(&name.to_ascii_lowercase())
    }

    pub fn has(&self, name: &str) -> bool {
        self.left.contains_key(&name.to_ascii_lowercase())
    }

    /// An option that other code may take too.
    pub fn peek(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.left.get(&name.to_ascii_lowercase()).cloned()
    }

    /// Takes all the options whose lower-case names pass a test.
    pub fn extract(&mut self, test: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        self.left.extract_if(.., |name, _| test(name)).collect()
    }

    /// An option with two names, of which the first wins.
    pub fn either(&mut self, name: &'static str, alias: &'static str) -> Option<String> {
        let second = self.text(alias);
        self.text(name).or(second)
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.parsed(name, "true or false")
    }

    pub fn parsed<T: FromStr>(&mut self, name: &'static str, expected: &str) -> Result<Option<T>> {
        let parse = |text: String| text.trim().to_lowercase().parse().map_err(|_| invalid(name, &text, expected));
        self.text(name).map(parse).transpose()
    }

    /// Takes an option of which only some values are implemented, all of them being what happens anyway.
    pub fn only(&mut self, name: &'static str, values: &[&str]) -> Result<()> {
        match self.text(name) {
            Some(text) if !values.iter().any(|value| value.eq_ignore_ascii_case(&text)) => {
                Err(SparkError::unsupported(format!("the value {text:?} for the {}'s option `{name}`", self.owner)))
            }
            _ => Ok(()),
        }
    }

    pub fn finish(self) -> Result<()> {
        // Scripts pass these two to every format, by habit. They have no meaning for one that does not take them.
        let is_taken = |name: &str| {
            self.known.iter().chain(&["header", "inferSchema"]).any(|known| known.eq_ignore_ascii_case(name))
        };
        let Some(name) = self.left.keys().find(|name| !is_taken(name)) else {
            return Ok(());
        };
        let owner = &self.owner;
        let distance = |known: &&str| levenshtein(&known.to_ascii_lowercase(), name);
        Err(match self.known.iter().copied().min_by_key(distance).filter(|known| distance(known) <= 2) {
            Some(known) => {
                let message = format!("The {owner} has no option `{name}`. Did you mean `{known}`?");
                SparkError::illegal_argument("INVALID_OPTIONS.UNKNOWN", message)
            }
            None => {
                let mut error = SparkError::unsupported(format!("the option `{name}` of the {owner}"));
                error.message += &format!(" It takes: {}.", self.known.join(", "));
                error
            }
        })
    }
}

pub fn invalid(name: &str, value: &str, expected: &str) -> SparkError {
    let message = format!("The option `{name}` must be {expected}, not {value:?}.");
    SparkError::illegal_argument("INVALID_OPTIONS.VALUE", message)
}
