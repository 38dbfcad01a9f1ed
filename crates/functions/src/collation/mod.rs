//! Strings with collations.
//!
//! A collated string is a type of its own, stored as any other string. Whatever compares, sorts, groups or joins asks
//! [`Binder::key`], which gives the collation's sort key. A call with a collated argument comes to
//! [`Binder::call_collated`], and is refused unless [`TREATMENTS`] lists the function. So a function that was written
//! with no thought of collations cannot ignore one.

mod order;
mod search;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, StringViewArray, StructArray};
use arrow::buffer::OffsetBuffer;
use firesteel_plan::{Collation, DataType, Result, SparkError, StructField};
pub(crate) use order::keys;

use crate::Binder;
use crate::binder::{Bind, Modifiers};
use crate::error::{OrSpark, mismatch};
use crate::registry::{REGISTRY, Registry};
use crate::typed::{Strength, Typed};
use crate::types::{TypeClass, item, nested_fields};

/// `icu_collator` is no release of ICU, so this names the data that it holds.
const ICU_VERSION: &str = "CLDR 49";

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    /// Moves values of any type, and compares them only by their keys.
    Generic,
    /// Likewise, once its arguments have one collation.
    Meeting,
    /// Reads just the characters, and gives plain strings.
    Plain,
    /// Reads just the characters, and gives strings of its arguments' collation.
    Keeping,
    /// Likewise, but only its first argument counts.
    Following,
    /// Like `Keeping`, but changes case.
    Casing,
    /// Likewise, but is computed by `$collated_` and its name.
    Searching,
    /// Takes a pattern after the text. Of the collations, it knows only `UTF8_LCASE`.
    Matching,
}

const TREATMENTS: [(Treatment, &str); 8] = [
    (
        Treatment::Generic,
        "collate collation typeof isnull isnotnull struct named_struct size cardinality array_size get element_at \
         try_element_at slice flatten shuffle array_compact array_repeat arrays_zip map map_from_arrays \
         map_from_entries map_keys map_values map_entries map_concat explode explode_outer posexplode posexplode_outer \
         inline inline_outer stack count first first_value last last_value any_value nth_value min max min_by max_by decode \
         collect_list array_agg approx_count_distinct between equal_null transform filter exists forall aggregate reduce zip_with \
         transform_values map_filter array_sort sort_array array_distinct array_min array_max",
    ),
    (
        Treatment::Meeting,
        "= == <=> != <> < <= > >= in when if coalesce nvl ifnull nvl2 nullif lag lead array \
         array_append array_prepend array_insert array_contains array_position array_remove array_union \
         array_intersect array_except arrays_overlap least greatest",
    ),
    (
        Treatment::Plain,
        "not and or isnan assert_true json_object_keys parse_url try_parse_url format_number to_char to_varchar \
         bin chr char space sum avg mean try_sum try_avg stddev stddev_samp stddev_pop std variance var_samp var_pop \
         skewness kurtosis corr covar_pop covar_samp median percentile approx_percentile percentile_approx from_json from_csv \
         length len char_length character_length octet_length bit_length ascii md5 sha sha1 sha2 crc32 hash xxhash64 \
         base64 unbase64 unhex encode soundex quote url_encode url_decode is_valid_utf8 luhn_check raise_error \
         string boolean tinyint smallint int bigint float double decimal date timestamp binary to_binary \
         to_number try_to_number to_json to_csv get_json_object json_array_length parse_json try_parse_json to_variant_object \
         variant_get try_variant_get variant_set try_variant_set variant_insert try_variant_insert variant_delete \
         variant_array_append try_variant_array_append",
    ),
    (
        Treatment::Keeping,
        "concat concat_ws reverse substring substr left right lpad rpad repeat overlay elt hex mask levenshtein \
         array_join conv make_valid_utf8 validate_utf8 try_validate_utf8 listagg string_agg",
    ),
    (Treatment::Following, "format_string printf sentences"),
    (Treatment::Casing, "upper ucase lower lcase initcap"),
    (
        Treatment::Searching,
        "contains startswith endswith instr locate position replace split_part substring_index find_in_set translate \
         trim ltrim rtrim btrim",
    ),
    (
        Treatment::Matching,
        "like ilike rlike regexp regexp_like split regexp_replace regexp_extract regexp_extract_all regexp_substr \
         regexp_count regexp_instr",
    ),
];

/// Spark rewrites these as other functions, and names them from their arguments as they were.
const PRINTED_AS_WRITTEN: [&str; 5] = ["nullif", "nvl", "ifnull", "nvl2", "btrim"];

pub(crate) fn register(r: &mut Registry) {
    r.rule("collate", |b, [value, name]| {
        let needs = |condition| SparkError::analysis(condition, "`collate` needs a constant name of a collation.");
        let name = b.constant(name).map_err(|_| needs("NON_FOLDABLE_ARGUMENT"))?;
        let name = name.as_str().ok_or_else(|| needs("UNEXPECTED_INPUT_TYPE"))?;
        b.cast(text(b, value)?, &DataType::string(Collation::parse(name)?))
    });
    r.rule("collation", |b, [value]| {
        Ok(Typed::string(&format!(
            "SYSTEM.BUILTIN.{}",
            collation_of(&text(b, value)?.data_type).unwrap_or(Collation::UTF8_BINARY)
        )))
    });
    r.rule("$sort_key", |b, [value]| {
        let result = value.data_type.map_leaves(&|own| is_collated(own).then_some(DataType::Binary));
        b.kernel([value], result)
    })
    .kernel(|call, arguments| order::sort_keys(&arguments.arrays[0], &call.arguments[0]));
    search::register(r);
}

pub(crate) fn register_generators(r: &mut Registry) {
    r.rule("collations", |b, []| {
        b.kernel([], DataType::array(DataType::Struct(columns().into_iter().collect()), false))
    })
    .kernel(|_, _| {
        let mut all: Vec<_> = Collation::all().collect();
        all.sort_by_cached_key(|own| {
            (own.is_icu().then(|| (own.id() >> 3, own.to_string())), own.ignores_trailing_spaces())
        });
        let rows: Vec<_> = all.into_iter().map(describe).collect();
        let column =
            |at: usize| Arc::new(rows.iter().map(|row| row[at].as_deref()).collect::<StringViewArray>()) as ArrayRef;
        let rows = StructArray::try_new(nested_fields(&columns()), (0..9).map(column).collect(), None).or_spark()?;
        let (field, offsets) = (item(rows.data_type().clone()), OffsetBuffer::from_lengths([rows.len()]));
        Ok(Arc::new(ListArray::try_new(field, offsets, Arc::new(rows), None).or_spark()?))
    });
}

fn columns() -> Vec<StructField> {
    let names = "CATALOG SCHEMA NAME LANGUAGE? COUNTRY? ACCENT_SENSITIVITY CASE_SENSITIVITY PAD_ATTRIBUTE ICU_VERSION?";
    names
        .split(' ')
        .map(|name| StructField::new(name.trim_end_matches('?'), DataType::String, name.ends_with('?')))
        .collect()
}

fn describe(collation: Collation) -> [Option<String>; 9] {
    let ([language, country], name) = (collation.place(), collation.to_string());
    let accents = if collation.ignores_accents() { "ACCENT_INSENSITIVE" } else { "ACCENT_SENSITIVE" };
    let case = if collation.ignores_case() { "CASE_INSENSITIVE" } else { "CASE_SENSITIVE" };
    let pad = if collation.ignores_trailing_spaces() { "RTRIM" } else { "NO_PAD" };
    let version = collation.is_icu().then_some(ICU_VERSION);
    [Some("SYSTEM"), Some("BUILTIN"), Some(&name), language, country, Some(accents), Some(case), Some(pad), version]
        .map(|text| text.map(str::to_owned))
}

fn text(b: &Bind, value: Typed) -> Result<Typed> {
    if value.data_type.is_text() || value.data_type == DataType::Null {
        Ok(value)
    } else {
        Err(b.wrong_type(&value, "STRING"))
    }
}

pub(crate) fn is_collated(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Collated(_))
}

/// The collation of a string, or of the strings in an array.
fn collation_of(data_type: &DataType) -> Option<Collation> {
    match data_type {
        DataType::String => Some(Collation::UTF8_BINARY),
        DataType::Collated(collation) => Some(*collation),
        DataType::Array { element, .. } => collation_of(element),
        _ => None,
    }
}

fn with_collation(value: Typed, collation: Collation) -> Typed {
    Typed { data_type: value.data_type.map_leaves(&|own| own.is_text().then(|| DataType::string(collation))), ..value }
}

/// `own`, with the collation that `model` has in each place.
fn adopted(own: &DataType, model: &DataType) -> DataType {
    match (own, model) {
        (DataType::Array { element, contains_null }, DataType::Array { element: model, .. }) => {
            DataType::array(adopted(element, model), *contains_null)
        }
        (DataType::Map { key, value, value_contains_null }, DataType::Map { value: model, .. }) => {
            DataType::map(key.as_ref().clone(), adopted(value, model), *value_contains_null)
        }
        (DataType::Struct(own), DataType::Struct(model)) if own.fields.len() == model.fields.len() => {
            let field = |(own, model): (&StructField, &StructField)| StructField {
                data_type: adopted(&own.data_type, &model.data_type),
                ..own.clone()
            };
            DataType::Struct(own.fields.iter().zip(&model.fields).map(field).collect())
        }
        _ if own.is_text() && model.is_text() => model.clone(),
        _ => own.clone(),
    }
}

/// Gives the strings among `values` the collation of the strongest, and returns it.
fn meet(name: &str, values: &mut [Typed]) -> Result<Collation> {
    let is_composite =
        |value: &Typed| value.data_type.contains(DataType::is_text) && collation_of(&value.data_type).is_none();
    if let Some(model) = values.iter().filter(|value| is_composite(value)).max_by_key(|value| value.strength).cloned() {
        for value in values.iter_mut().filter(|value| value.strength < model.strength) {
            value.data_type = adopted(&value.data_type, &model.data_type);
        }
    }
    let texts = values.iter().filter_map(|value| Some((value.strength, collation_of(&value.data_type)?)));
    let Some((strongest, collation)) = texts.clone().max_by_key(|(strength, _)| *strength) else {
        return Ok(Collation::UTF8_BINARY);
    };
    if let Some((_, other)) = texts.into_iter().find(|(strength, other)| *strength == strongest && *other != collation)
    {
        let condition = if strongest == Strength::Explicit {
            "COLLATION_MISMATCH.EXPLICIT"
        } else {
            "INDETERMINATE_COLLATION_IN_EXPRESSION"
        };
        let message =
            format!("The arguments of `{name}` have the collations {other} and {collation}. Choose one with COLLATE.");
        return Err(SparkError::analysis(condition, message));
    }
    for value in values.iter_mut().filter(|value| collation_of(&value.data_type).is_some_and(|own| own != collation)) {
        let is_text = value.is_literal && value.as_str().is_some();
        if is_text && collation != Collation::UTF8_BINARY && !PRINTED_AS_WRITTEN.contains(&name) {
            value.sql = format!("'{}' collate {collation}", value.sql);
        }
        *value = with_collation(value.clone(), collation);
    }
    Ok(collation)
}

impl Binder {
    /// The value with the sort keys of its collated strings in their place.
    pub(crate) fn collation_key(&self, value: Typed) -> Result<Typed> {
        if !value.data_type.contains(is_collated) {
            return Ok(value);
        }
        Ok(Typed { sql: value.sql.clone(), name: value.name.clone(), ..self.call("$sort_key", [value])? })
    }

    pub(crate) fn call_collated(&self, name: &str, mut arguments: Vec<Typed>, modifiers: Modifiers) -> Result<Typed> {
        let listed = TREATMENTS.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
        let has_collated_keys = |own: &DataType| matches!(own, DataType::Map { key, .. } if key.contains(is_collated));
        let keys_refused = || Err(SparkError::unsupported("collated strings as the keys of a map"));
        let treatment = match (name, listed, &arguments[..]) {
            _ if arguments.iter().any(|value| value.data_type.contains(has_collated_keys)) => return keys_refused(),
            ("$map_value" | "$map_element", _, [_, key]) if key.data_type.contains(is_collated) => {
                return keys_refused();
            }
            ("collect_list" | "array_agg" | "listagg" | "string_agg", ..) if modifiers.distinct => {
                return Err(SparkError::unsupported(format!("`{name}` of distinct strings with a collation")));
            }
            ("approx_count_distinct", _, [value, ..]) => {
                arguments[0] = self.collation_key(value.clone())?;
                return self.call_with(name, arguments, modifiers);
            }
            ("collect_set", ..) => {
                return Err(mismatch("UNSUPPORTED_INPUT_TYPE", "`collect_set` takes no collated strings."));
            }
            // A hidden function is reached only from a listed one.
            _ if name.starts_with('$') => Treatment::Generic,
            ("concat" | "reverse", _, [first, ..]) if first.data_type.is_nested() => Treatment::Meeting,
            ("trim" | "ltrim" | "rtrim" | "btrim", _, [_]) => Treatment::Keeping,
            ("listagg" | "string_agg", ..) if !modifiers.distinct => Treatment::Keeping,
            (_, Some((treatment, _)), _) => *treatment,
            _ if REGISTRY.ignores_collations(name) => Treatment::Plain,
            _ => {
                let what = format!("`{name}` of a string with a collation (`COLLATE UTF8_BINARY` removes it)");
                return Err(SparkError::unsupported(what));
            }
        };
        if matches!(treatment, Treatment::Keeping | Treatment::Searching) {
            self.add_defaults(name, &mut arguments)?;
        }
        let collation = match treatment {
            _ if name == "map" => {
                let mut values: Vec<_> = arguments.iter().skip(1).step_by(2).cloned().collect();
                let collation = meet(name, &mut values)?;
                arguments.iter_mut().skip(1).step_by(2).zip(values).for_each(|(slot, value)| *slot = value);
                collation
            }
            Treatment::Generic | Treatment::Plain => Collation::UTF8_BINARY,
            Treatment::Meeting if name == "nvl2" => meet(name, &mut arguments[1..])?,
            Treatment::Matching | Treatment::Following if name != "regexp_replace" => meet(name, &mut arguments[..1])?,
            _ => meet(name, &mut arguments)?,
        };
        if matches!(treatment, Treatment::Generic | Treatment::Meeting) {
            let result = self.call_generic(name, arguments, modifiers)?;
            return if result.data_type.contains(has_collated_keys) { keys_refused() } else { Ok(result) };
        }
        let arguments: Vec<_> =
            arguments.into_iter().map(|value| with_collation(value, Collation::UTF8_BINARY)).collect();
        // The plain call checks the arguments, and gives the result its name and type.
        let mut result = self.call_with(name, arguments.clone(), modifiers)?;
        if collation != Collation::UTF8_BINARY
            && let Some(collated) = self.recompute(name, treatment, collation, arguments)?
        {
            result.expr = collated.expr;
        }
        Ok(with_collation(result, collation))
    }

    fn call_generic(&self, name: &str, mut arguments: Vec<Typed>, modifiers: Modifiers) -> Result<Typed> {
        let is_comparison = name.starts_with(['=', '<', '>', '!']) || name == "in";
        let is_other = |own: &DataType| !own.is_text() && !own.is_nested() && *own != DataType::Null;
        if is_comparison && arguments.iter().any(|value| is_other(&value.data_type)) {
            arguments = arguments.into_iter().map(|value| with_collation(value, Collation::UTF8_BINARY)).collect();
        }
        self.call_as_declared(name, arguments, modifiers)
    }

    /// The call under a collation, if that makes a difference. The arguments are plain strings.
    fn recompute(
        &self,
        name: &str,
        treatment: Treatment,
        collation: Collation,
        mut arguments: Vec<Typed>,
    ) -> Result<Option<Typed>> {
        let wrong =
            || mismatch("UNEXPECTED_INPUT_TYPE", format!("`{name}` does not take strings collated as {collation}."));
        let lacking = || SparkError::unsupported(format!("this call of `{name}` under the collation {collation}"));
        let follows_case = collation.is_icu() || collation.ignores_case();
        match treatment {
            Treatment::Casing if name == "initcap" && follows_case => {}
            Treatment::Searching if name == "instr" && arguments.len() > 2 => return Err(lacking()),
            Treatment::Searching
                if collation.ignores_accents() && !collation.ignores_case() && name != "find_in_set" =>
            {
                return Err(wrong());
            }
            Treatment::Searching => {}
            Treatment::Matching if collation != Collation::UTF8_LCASE => return Err(wrong()),
            Treatment::Matching if name.ends_with("like") && !name.starts_with('r') => {
                return self.call("ilike", arguments).map(Some);
            }
            Treatment::Matching => {
                // An empty pattern stays so, since `split` treats it specially.
                let pattern = arguments[1].clone();
                let is_empty = self.call("=", [self.call("length", [pattern.clone()])?, Typed::int(0)])?;
                let flagged = self.call("concat", [Typed::string("(?iu)"), pattern])?;
                arguments[1] = self.call("if", [is_empty, Typed::string(""), flagged])?;
                return self.call(name, arguments).map(Some);
            }
            _ => return Ok(None),
        }
        arguments.insert(0, Typed::int(collation.id().into()));
        self.call(&format!("$collated_{name}"), arguments).map(Some)
    }
}
