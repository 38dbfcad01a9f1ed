//! The names of collations. `firesteel_functions::collation` gives them their meaning.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::{ErrorClass, Result, SparkError};

/// Each family's name, and for a locale its language and country, as ICU calls them.
static FAMILIES: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    include_str!("collations.txt").lines().map(|line| line.split_once(' ').unwrap_or((line, ""))).collect()
});

const RTRIM: u16 = 1;
const CI: u16 = 2;
const AI: u16 = 4;

/// The index of a family, above three bits of modifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Collation(u16);

impl Collation {
    pub const UTF8_BINARY: Self = Self(0);
    pub const UTF8_LCASE: Self = Self(1 << 3);

    /// In the order of their [`Self::id`]s.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..(FAMILIES.len() as u16) << 3).map(Self).filter(|own| own.is_icu() || own.0 & (CI | AI) == 0)
    }

    pub fn parse(name: &str) -> Result<Self> {
        let upper = name.to_uppercase();
        let bare = upper.strip_prefix("SYSTEM.BUILTIN.").unwrap_or(&upper);
        let in_family = |(index, (family, _)): (usize, &(&str, &str))| {
            let (plain, mut modifiers, mut seen) = (Self((index as u16) << 3), 0, 0);
            let mut words = bare.strip_prefix(&family.to_uppercase())?.split('_');
            words.next().filter(|rest| rest.is_empty())?;
            for word in words {
                let bit = match word {
                    "RTRIM" => RTRIM,
                    "CI" | "CS" if plain.is_icu() => CI,
                    "AI" | "AS" if plain.is_icu() => AI,
                    _ => return None,
                };
                seen = (seen & bit == 0).then_some(seen | bit)?;
                modifiers |= if word.ends_with('S') { 0 } else { bit };
            }
            Some(Self(plain.0 | modifiers))
        };
        FAMILIES.iter().enumerate().find_map(in_family).ok_or_else(|| {
            let message = format!("There is no collation {name}. `SELECT * FROM collations()` lists them.");
            SparkError::new(ErrorClass::Spark, "COLLATION_INVALID_NAME", message)
        })
    }

    /// A small number, which means the same only within one build.
    pub fn id(self) -> u16 {
        self.0
    }

    /// The name without modifiers, such as `UNICODE` or `sr_Cyrl_SRB`.
    pub fn family(self) -> &'static str {
        FAMILIES[usize::from(self.0 >> 3)].0
    }

    /// The language and the country, in English.
    pub fn place(self) -> [Option<&'static str>; 2] {
        let mut names = FAMILIES[usize::from(self.0 >> 3)].1.split(',').filter(|name| !name.is_empty());
        [names.next(), names.next()]
    }

    /// Whether it follows the Unicode Collation Algorithm, as all but `UTF8_BINARY` and `UTF8_LCASE` do.
    pub fn is_icu(self) -> bool {
        self.0 >> 3 > 1
    }

    pub fn ignores_case(self) -> bool {
        self.0 & CI != 0 || self.0 & !RTRIM == Self::UTF8_LCASE.0
    }

    pub fn ignores_accents(self) -> bool {
        self.0 & AI != 0
    }

    pub fn ignores_trailing_spaces(self) -> bool {
        self.0 & RTRIM != 0
    }
}

impl fmt::Display for Collation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.family())?;
        let modifiers = [(CI, "_CI"), (AI, "_AI"), (RTRIM, "_RTRIM")];
        modifiers.iter().filter(|(bit, _)| self.0 & bit != 0).try_for_each(|(_, word)| f.write_str(word))
    }
}
