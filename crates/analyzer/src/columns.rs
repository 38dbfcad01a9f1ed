//! The DataFrame methods that change columns by name, and those for missing values.

use firesteel_functions::Typed;
use firesteel_functions::types::TypeClass;
use firesteel_plan::{DataType, Expr, Literal, Result, SparkError};

use crate::Analyzer;
use crate::resolved::{Attribute, Attributes, Resolved};
use crate::scope::Scope;
use crate::select::Item;

pub fn to_df(input: Resolved, names: &[String]) -> Result<Resolved> {
    if names.len() != input.output.len() {
        let message = format!("{} names were given for {} columns.", names.len(), input.output.len());
        return Err(SparkError::analysis("ASSIGNMENT_ARITY_MISMATCH", message));
    }
    let output = input.output.iter().zip(names).map(|(attribute, name)| attribute.renamed(name)).collect();
    Ok(input.with_output(output))
}

/// Whether a value given to `fillna`, `replace` or `sampleBy` is meant for a column of this type.
pub fn suits(value: &DataType, column: &DataType) -> bool {
    value == column || value.is_numeric() && column.is_numeric()
}

impl Analyzer<'_> {
    /// The columns whose whole names match a Java pattern.
    pub(crate) fn matching(&self, input: &Resolved, table: &[String], pattern: &str) -> Result<Attributes> {
        let pattern = Typed::string(&format!("^(?{}:{pattern})$", if self.binder.case_sensitive { "" } else { "iu" }));
        let mut found = Attributes::default();
        for attribute in input.output.iter().filter(|attribute| self.has_qualifier(attribute, table)) {
            let matches = self.binder.call("rlike", [Typed::string(attribute.name()), pattern.clone()])?;
            found.extend((self.binder.evaluate(&matches)? == Some(true.into())).then(|| attribute.clone()));
        }
        Ok(found)
    }

    pub(crate) fn rename(&self, input: Resolved, renames: &[(String, String)]) -> Resolved {
        let mut output = input.output.clone();
        for (old, new) in renames {
            output
                .iter_mut()
                .filter(|own| self.binder.same_name(own.name(), old))
                .for_each(|own| *own = own.renamed(new));
        }
        input.with_output(output)
    }

    /// What is not there is no error.
    pub(crate) fn drop_columns(&self, input: Resolved, columns: &[Expr], names: &[String]) -> Result<Resolved> {
        let mut output = input.output.clone();
        output.retain(|attribute| !names.iter().any(|name| self.binder.same_name(attribute.name(), name)));
        let scope = Scope { refuses_self_join: false, ..Scope::of(&input) };
        for column in columns {
            if let Expr::Attribute { name, plan_id, .. } = column
                && let Some(Item { attribute: Some(found), .. }) = self.lookup(scope, name, *plan_id)?
            {
                // Spark cannot tell `left.key` from `right.key` if they have one origin, and drops the left.
                let dropped = plan_id.and_then(|_| input.first_twin(&found)).unwrap_or(&found);
                output.retain(|attribute| attribute.id != dropped.id);
            }
        }
        Ok(input.with_output(output))
    }

    /// Every column that has one of these names, exactly as written.
    pub(crate) fn named(&self, input: &Resolved, names: &[String]) -> Result<Attributes> {
        let has = |attribute: &Attribute, name: &String| self.binder.same_name(attribute.name(), name);
        if let Some(name) = names.iter().find(|name| !input.output.iter().any(|attribute| has(attribute, name))) {
            let message = self.unresolved(Scope::of(input), std::slice::from_ref(name), None).message;
            return Err(SparkError::analysis("UNRESOLVED_COLUMN_AMONG_FIELD_NAMES", message));
        }
        Ok(input.output.iter().filter(|attribute| names.iter().any(|name| has(attribute, name))).cloned().collect())
    }

    /// The columns or fields that these names refer to, in order, or all columns if there are no names.
    fn subset(&self, input: &Resolved, names: &[String]) -> Result<Vec<Item>> {
        if names.is_empty() { Ok(input.items()) } else { self.columns_named(input, names) }
    }

    /// Replaces each column of the subset for which `change` gives a value. It also gets the column's place there.
    fn change_subset(
        &mut self,
        input: Resolved,
        names: &[String],
        change: impl Fn(&Self, Typed, usize) -> Result<Option<Typed>>,
    ) -> Result<Resolved> {
        let (subset, mut items) = (self.subset(&input, names)?, input.items());
        for (item, attribute) in items.iter_mut().zip(&input.output) {
            if let Some(at) =
                subset.iter().position(|chosen| chosen.attribute.as_ref().is_some_and(|own| own.id == attribute.id))
                && let Some(value) = change(self, attribute.typed(), at)?
            {
                *item = Item::named(value, attribute.name());
            }
        }
        self.project(input, items)
    }

    fn nan_as_null(&self, value: Typed) -> Result<Typed> {
        if value.data_type.is_floating() {
            self.binder.call("nanvl", [value, Typed::null(&DataType::Null)?])
        } else {
            Ok(value)
        }
    }

    pub(crate) fn fill_na(&mut self, input: Resolved, names: &[String], values: &[Literal]) -> Result<Resolved> {
        self.change_subset(input, names, |this, column, at| {
            let value = match values {
                [value] => Some(value).filter(|value| suits(&value.data_type(), &column.data_type)),
                _ => values.get(at),
            };
            let Some(value) = value else { return Ok(None) };
            let mut value = this.binder.cast(Typed::literal(value, this.binder.zone)?, &column.data_type)?;
            // PySpark passes a lone number as a double, whose cast to an exact type counts as nullable.
            value.nullable |= values.len() == 1 && column.data_type.digits().is_some();
            this.binder.call("coalesce", [this.nan_as_null(column)?, value]).map(Some)
        })
    }

    pub(crate) fn drop_na(&mut self, input: Resolved, names: &[String], least: Option<usize>) -> Result<Resolved> {
        let (subset, b) = (self.subset(&input, names)?, &self.binder);
        let mut present = subset.iter().map(|column| b.call("isnotnull", [self.nan_as_null(column.typed.clone())?]));
        let condition = match least.filter(|&least| least != subset.len()) {
            None => present.try_fold(Typed::value(true, DataType::Boolean), |all, one| b.call("and", [all, one?]))?,
            Some(least) => {
                let count = present
                    .try_fold(Typed::long(0), |count, one| b.call("+", [count, b.cast(one?, &DataType::Long)?]))?;
                b.call(">=", [count, Typed::long(least as i64)])?
            }
        };
        self.filter(input, condition)
    }

    pub(crate) fn replace(
        &mut self,
        input: Resolved,
        names: &[String],
        replacements: &[(Literal, Literal)],
    ) -> Result<Resolved> {
        if let Some(field) = self.subset(&input, names)?.iter().find(|item| item.attribute.is_none()) {
            let message = format!("`replace` cannot change the nested field `{}`. Use `withField`.", field.name);
            return Err(SparkError::analysis("UNSUPPORTED_FEATURE.REPLACE_NESTED_COLUMN", message));
        }
        self.change_subset(input, names, |this, column, _| {
            let (b, mut arguments) = (&this.binder, vec![]);
            for (old, new) in replacements.iter().filter(|(old, _)| suits(&old.data_type(), &column.data_type)) {
                arguments.push(b.call("=", [column.clone(), Typed::literal(old, b.zone)?])?);
                arguments.push(b.cast(Typed::literal(new, b.zone)?, &column.data_type)?);
            }
            arguments.push(column);
            (arguments.len() > 1).then(|| b.call("when", arguments)).transpose()
        })
    }
}
