//! Finds the column that a name refers to.

use std::sync::Arc;

use datafusion::common::utils::datafusion_strsim::levenshtein;
use firesteel_functions::Typed;
use firesteel_functions::node::FILE_METADATA;
use firesteel_plan::{Result, SparkError, quote_identifier};

use crate::Analyzer;
use crate::resolved::{Attribute, Attributes, Resolved};
use crate::select::Item;
use crate::subquery::as_placeholder;

/// Where an expression's names are looked up.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub input: &'a Resolved,
    /// Whether columns that a projection dropped can be reached.
    pub sees_dropped: bool,
    /// The select list, or the part of it to the left.
    pub aliases: &'a [Item],
    pub precedence: Precedence<'a>,
    /// In a join's condition: the plan id and output of each side.
    pub sides: &'a [(Option<i64>, Attributes)],
    /// If not, a DataFrame's column that is on both sides of a join is the left one.
    pub refuses_self_join: bool,
}

/// Which wins when a name is both a column of the input and an alias in the select list.
#[derive(Clone, Copy)]
pub enum Precedence<'a> {
    Columns,
    /// As in the select list itself: the column. Holds the kind of call around the name, if that allows no alias.
    Lateral(Option<&'static str>),
    Aliases,
    /// As in `HAVING`: the column if it is one of these grouping keys.
    Keys(&'a [Typed]),
}

impl<'a> Scope<'a> {
    pub fn of(input: &'a Resolved) -> Self {
        Self {
            input,
            sees_dropped: false,
            aliases: &[],
            precedence: Precedence::Columns,
            sides: &[],
            refuses_self_join: true,
        }
    }

    pub fn with_dropped(input: &'a Resolved) -> Self {
        Self { sees_dropped: true, ..Self::of(input) }
    }

    pub fn with_aliases(self, aliases: &'a [Item], precedence: Precedence<'a>) -> Self {
        Self { aliases, precedence, ..self }
    }

    /// For the arguments of a `WINDOW` or an `AGGREGATE_FUNC`.
    pub fn within(self, call: &'static str) -> Self {
        match self.precedence {
            Precedence::Lateral(_) => Self { precedence: Precedence::Lateral(Some(call)), ..self },
            _ if call == "WINDOW" => self,
            _ => Self { precedence: Precedence::Columns, ..self },
        }
    }

    fn dropped(&self) -> impl Iterator<Item = &'a Attributes> {
        self.input.dropped.iter().take(if self.sees_dropped { usize::MAX } else { 0 })
    }
}

/// An attribute, and how many parts of the name it took. The rest name fields.
pub type Found = (Arc<Attribute>, usize);

pub fn quoted(name: &[String]) -> String {
    name.iter().map(|part| quote_identifier(part)).collect::<Vec<_>>().join(".")
}

impl Analyzer<'_> {
    /// `None` if nothing has the name.
    pub(crate) fn lookup(&self, scope: Scope, name: &[String], plan_id: Option<i64>) -> Result<Option<Item>> {
        match self.lookup_own(scope, name, plan_id)? {
            None => self.lookup_outer(name, plan_id),
            found => Ok(found),
        }
    }

    pub(crate) fn lookup_own(&self, scope: Scope, name: &[String], plan_id: Option<i64>) -> Result<Option<Item>> {
        if let Some(plan_id) = plan_id {
            let found = match self.find_in_frame(scope, name, plan_id)? {
                None => self.find_metadata(scope, name, Some(plan_id))?,
                found => found,
            };
            return found.map(|found| self.reference(found, name)).transpose();
        }
        let mut column = self.find(&scope.input.output, name, 0)?;
        let hidden = [(&scope.input.merged, 1)].into_iter().chain(scope.dropped().map(|layer| (layer, 0)));
        for (attributes, least_qualified) in hidden {
            column = if column.is_some() { column } else { self.find(attributes, name, least_qualified)? };
        }
        column = if column.is_some() { column } else { self.find_metadata(scope, name, None)? };
        let column_wins = column.as_ref().is_some_and(|(attribute, _)| match scope.precedence {
            Precedence::Columns | Precedence::Lateral(_) => true,
            Precedence::Aliases => false,
            Precedence::Keys(keys) => keys.iter().any(|key| key.expr == attribute.typed().expr),
        });
        if !column_wins && let Some(alias) = self.find_alias(scope, &name[0])? {
            if alias.typed.expr.is_volatile() && as_placeholder(&alias.typed.expr).is_none() {
                return Err(SparkError::unsupported(format!(
                    "using `{}`, which is random, beside a generator",
                    name[0]
                )));
            }
            let (value, last) = (self.fields(alias.typed.clone(), &name[1..])?, &name[name.len() - 1]);
            let sql = format!("lateralAliasReference({last})");
            return Ok(Some(Item::from(Typed { sql, name: Some(last.clone()), is_literal: false, ..value })));
        }
        column.map(|found| self.reference(found, name)).transpose()
    }

    /// The column takes the spelling of the reference.
    fn reference(&self, (attribute, used): Found, name: &[String]) -> Result<Item> {
        let spelled = &name[used - 1];
        let item = Item::from(if attribute.name() == spelled || spelled == FILE_METADATA {
            attribute
        } else {
            attribute.with(|own| own.field.name = spelled.clone())
        });
        if used == name.len() { Ok(item) } else { self.fields(item.typed, &name[used..]).map(Item::from) }
    }

    pub(crate) fn fields(&self, value: Typed, path: &[String]) -> Result<Typed> {
        path.iter().try_fold(value, |value, field| {
            let found = self.binder.extract(value, Typed::string(field).printed(field.clone()))?;
            Ok(Typed { name: Some(field.clone()), ..found })
        })
    }

    pub(crate) fn has_qualifier(&self, attribute: &Attribute, qualifier: &[String]) -> bool {
        let mut own = attribute.qualifier.iter().rev();
        qualifier.iter().rev().all(|part| own.next().is_some_and(|own| self.binder.same_name(own, part)))
    }

    /// Takes as many parts of the name for a qualifier as it can, and at least `least`.
    pub(crate) fn find(&self, attributes: &Attributes, name: &[String], least: usize) -> Result<Option<Found>> {
        for length in (least..name.len()).rev() {
            let mut matches = attributes.maybe_named(&name[length]).filter(|attribute| {
                self.binder.same_name(attribute.name(), &name[length]) && self.has_qualifier(attribute, &name[..length])
            });
            let Some(first) = matches.next() else { continue };
            if let Some(second) = matches.find(|other| other.id != first.id) {
                let [first, second] =
                    [first, second].map(|found| quoted(&[&found.qualifier[..], &[found.name().to_owned()]].concat()));
                let message =
                    format!("{} could be {first} or {second}. Qualify it, or rename one of them.", quoted(name));
                return Err(SparkError::analysis("AMBIGUOUS_REFERENCE", message));
            }
            return Ok(Some((first.clone(), length + 1)));
        }
        Ok(None)
    }

    fn find_alias<'a>(&self, scope: Scope<'a>, name: &str) -> Result<Option<&'a Item>> {
        let mut matches =
            scope.aliases.iter().filter(|item| item.generator.is_none() && self.binder.same_name(&item.name, name));
        let Some(first) = matches.next() else { return Ok(None) };
        let is_lateral = matches!(scope.precedence, Precedence::Lateral(_));
        if matches.any(|other| is_lateral || first.typed.expr != other.typed.expr) {
            let message = format!("Several columns of the select list are named `{name}`. Rename one of them.");
            let condition = if is_lateral { "AMBIGUOUS_LATERAL_COLUMN_ALIAS" } else { "AMBIGUOUS_REFERENCE" };
            return Err(SparkError::analysis(condition, message));
        } else if let Precedence::Lateral(Some(call)) = scope.precedence {
            let message = format!("The alias `{name}` cannot be used in this call. Define it in a subquery.");
            return Err(SparkError::analysis(format!("UNSUPPORTED_FEATURE.LATERAL_COLUMN_ALIAS_IN_{call}"), message));
        }
        Ok(Some(first))
    }

    /// `df.column` is the attribute that the name meant in `df`, if it has come this far.
    pub(crate) fn find_in_frame(&self, scope: Scope, name: &[String], plan_id: i64) -> Result<Option<Found>> {
        let sides = scope.sides.iter().filter(|(id, _)| *id == Some(plan_id)).map(|(_, output)| output);
        let mut frames: Vec<_> = sides.collect();
        if frames.is_empty() {
            frames.extend(scope.input.uses_of(plan_id));
        }
        let found = frames
            .into_iter()
            .filter_map(|output| self.find(output, name, 0).transpose())
            .collect::<Result<Vec<_>>>()?;
        for layer in [&scope.input.output, &scope.input.merged].into_iter().chain(scope.dropped()) {
            let current = |(old, used): &Found| Some((layer.with_id(old.id)?.clone(), *used));
            let mut present = found.iter().filter_map(current);
            let Some(first) = present.next() else { continue };
            if present.next().is_some()
                && scope.refuses_self_join
                && self.conf.flag("spark.sql.analyzer.failAmbiguousSelfJoin")
            {
                let message = format!(
                    "{} is on both sides of a join of a DataFrame with itself. \
                     Name the sides with `alias`, and write col(\"side.name\").",
                    quoted(name)
                );
                return Err(SparkError::analysis("AMBIGUOUS_COLUMN_REFERENCE", message));
            }
            return Ok(Some(first));
        }
        Ok(None)
    }

    pub(crate) fn unresolved(&self, scope: Scope, name: &[String], plan_id: Option<i64>) -> SparkError {
        let wanted = quoted(name);
        self.note_missed(name);
        let has = |columns: &Attributes| matches!(self.find(columns, name, 0), Ok(Some(_)) | Err(_));
        let frame = plan_id.and_then(|id| scope.input.lineage.get(&id)?.front());
        if plan_id.is_some() && frame.is_none_or(|output| has(output)) {
            let (kind, cure) = match has(&scope.input.output) {
                true => ("APPEAR_IN_OPERATION", "Refer to it by name, with `col`"),
                false => ("MISSING_FROM_INPUT", "Keep it, or join that DataFrame"),
            };
            let message =
                format!("{wanted} is a column of another DataFrame, or was dropped or replaced since. {cure}.");
            return SparkError::analysis(format!("MISSING_ATTRIBUTES.RESOLVED_ATTRIBUTE_{kind}"), message);
        }
        let mut known: Vec<_> = scope.input.output.iter().map(|attribute| quote_identifier(attribute.name())).collect();
        if known.is_empty() {
            return SparkError::analysis(
                "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION",
                format!("There is no column {wanted}."),
            );
        }
        known.sort_by_cached_key(|known| levenshtein(known, &wanted));
        let message =
            format!("There is no column {wanted}. The closest are {}.", known[..known.len().min(5)].join(", "));
        SparkError::analysis("UNRESOLVED_COLUMN.WITH_SUGGESTION", message)
    }
}
