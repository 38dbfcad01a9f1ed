//! A reader's or writer's options. Each is taken by the code that obeys it, and any that is left over is refused.

use std::str::FromStr;

use datafusion::common::utils::datafusion_strsim::levenshtein;
use firesteel_plan::{Result, SparkError};

/// Scripts and tables pass one set of options to every format, and to reading and writing alike. Each of these is obeyed
/// wherever Spark obeys it, so one that is left over means nothing to Spark either.
const SHARED: &str = "header inferSchema mergeSchema overwriteSchema checkpointLocation maxFilesPerTrigger \
    mode columnNameOfCorruptRecord multiLine samplingRatio encoding charset lineSep compression codec extension \
    dateFormat timestampFormat timestampNTZFormat preferDate \
    sep delimiter quote escape quoteAll escapeQuotes nullValue emptyValue nanValue positiveInf negativeInf parserLib \
    ignoreLeadingWhiteSpace ignoreTrailingWhiteSpace enforceSchema maxColumns maxCharsPerColumn unescapedQuoteHandling \
    columnPruning inputBufferSize \
    ignoreNullFields pretty sortKeys writeNonAsciiCharacterAsCodePoint primitivesAsString prefersDecimal inferTimestamp \
    dropFieldIfAllNull allowComments allowUnquotedFieldNames allowSingleQuotes allowNumericLeadingZeros \
    allowNonNumericNumbers allowBackslashEscapingAnyCharacter allowUnquotedControlChars maxNestingDepth maxNumLen \
    maxStringLen useUnsafeRow \
    recordName recordNamespace";

pub struct Options {
    /// Such as "CSV reader".
    owner: String,
    left: firesteel_plan::Options,
    known: Vec<&'static str>,
    /// A name that Spark does not know is ignored, as Spark ignores it.
    pub ignores_unknown: bool,
}

impl Options {
    pub fn new(owner: String, options: &firesteel_plan::Options) -> Self {
        Self { owner, left: options.clone(), known: Vec::new(), ignores_unknown: false }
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

    /// Refuses an option of Spark's that is not implemented.
    pub fn refuse(&self, name: &str) -> Result<()> {
        if self.has(name) { Err(self.unsupported(&name.to_ascii_lowercase())) } else { Ok(()) }
    }

    fn unsupported(&self, name: &str) -> SparkError {
        let mut error = SparkError::unsupported(format!("the option `{name}` of the {}", self.owner));
        error.message += &format!(" It takes: {}.", self.known.join(", "));
        error
    }

    pub fn finish(self) -> Result<()> {
        // Spark hands a name such as `orc.x` to the format's library, which may know it.
        let is_for_library = |name: &str| {
            name.split_once('.').is_some_and(|(prefix, _)| self.owner.to_ascii_lowercase().starts_with(prefix))
        };
        let is_taken = |name: &str| {
            self.known.iter().copied().chain(SHARED.split(' ')).any(|known| known.eq_ignore_ascii_case(name))
                || (self.ignores_unknown && !is_for_library(name))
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
            None => self.unsupported(name),
        })
    }
}

pub fn invalid(name: &str, value: &str, expected: &str) -> SparkError {
    let message = format!("The option `{name}` must be {expected}, not {value:?}.");
    SparkError::illegal_argument("INVALID_OPTIONS.VALUE", message)
}
