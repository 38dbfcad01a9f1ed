//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr as Value, LogicalPlan, Union};
use firesteel_functions::error::OrSpark;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{Typed, null_safe_equal};
use firesteel_plan::{DataType, Result, SetOperation, SetOperator, SparkError, StructField};

use crate::Analyzer;
use crate::plans::{self, fresh};
use crate::resolved::{Attribute, Attributes, Resolved};

impl Analyzer<'_> {
    pub(crate) fn set_operation(&mut self, operation: &SetOperation) -> Result<Resolved> {
        let (left, right) = (self.relation(&operation.left)?, self.relation(&operation.right)?);
        self.combine(left, right, operation)
    }

    pub(crate) fn combine(&mut self, left: Resolved, right: Resolved, operation: &SetOperation) -> Result<Resolved> {
        let [mut ours, mut theirs] =
            [&left, &right].map(|side| side.output.iter().map(|attribute| attribute.typed()).collect::<Vec<_>>());
        if operation.by_name {
            (ours, theirs) = self.match_by_name(ours, theirs, operation.allow_missing_columns)?;
        }
        same_width(ours.len(), theirs.len())?;
        let (mut output, mut columns) = (vec![], [vec![], vec![]]);
        for (index, (own, other)) in ours.into_iter().zip(theirs).enumerate() {
            let name = own.name.clone().unwrap_or_default();
            let common = self.union_type(&own.data_type, &other.data_type).ok_or_else(|| {
                let (first, second) = (own.data_type.sql(), other.data_type.sql());
                SparkError::analysis(
                    "INCOMPATIBLE_COLUMN_TYPE",
                    format!("Column {} (`{name}`) is {first} on one side and {second} on the other.", index + 1),
                )
            })?;
            let compares = !operation.all || operation.operator != SetOperator::Union;
            if compares && common.contains(|part| matches!(part, DataType::Map { .. })) {
                let message = format!("Maps cannot be compared, and `{name}` holds one. Only UNION ALL takes it.");
                return Err(SparkError::analysis("UNSUPPORTED_FEATURE.SET_OPERATION_ON_MAP_TYPE", message));
            }
            let (own, other) = (self.binder.cast(own, &common)?, self.binder.cast(other, &common)?);
            let nullable = match operation.operator {
                SetOperator::Union => own.nullable || other.nullable,
                SetOperator::Intersect => own.nullable && other.nullable,
                SetOperator::Except => own.nullable,
            };
            output.push(match left.output.get(index) {
                Some(first) => first.with(|own| {
                    (own.column, own.field.data_type, own.field.nullable) = (fresh(&name), common, nullable)
                }),
                None => Attribute::fresh(StructField::new(name, common, nullable)),
            });
            columns[0].push(own);
            columns[1].push(other);
        }
        let [ours, theirs] = columns;
        let named = |values: Vec<Typed>, output: &Attributes| {
            values.into_iter().zip(output).map(|(value, to)| (value.expr, to.column.clone())).collect()
        };
        let first = plans::select(left.plan, named(ours, &output))?;
        let plan = if operation.operator == SetOperator::Union {
            let second = plans::select(right.plan, named(theirs, &output))?;
            LogicalPlan::Union(Union::try_new(vec![Arc::new(first), Arc::new(second)]).or_spark()?)
        } else {
            let others: Attributes = output.iter().map(|attribute| Attribute::fresh(attribute.field.clone())).collect();
            let second = plans::select(right.plan, named(theirs, &others))?;
            let ((first, ours), (second, theirs)) =
                (self.row_keys(first, &output, operation.all)?, self.row_keys(second, &others, operation.all)?);
            let kind =
                if operation.operator == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
            plans::join(
                first,
                second,
                kind,
                ours.into_iter().zip(theirs).map(|(own, other)| null_safe_equal(own, other)).collect(),
            )?
        };
        let combined = Resolved { lineage: left.lineage, ..Resolved::new(plan, output.clone()) };
        if operation.all { Ok(combined) } else { self.deduplicate(combined, &output) }
    }

    /// What rows are matched by. If `numbered`, the nth copy of a row matches only the other side's nth.
    fn row_keys(&self, plan: LogicalPlan, output: &Attributes, numbered: bool) -> Result<(LogicalPlan, Vec<Value>)> {
        let mut keys =
            output.iter().map(|attribute| Ok(self.binder.key(attribute.typed())?.expr)).collect::<Result<Vec<_>>>()?;
        if !numbered {
            return Ok((plan, keys));
        }
        let (plan, number) = plans::number_rows(plan, keys.clone(), vec![])?;
        keys.push(number);
        Ok((plan, keys))
    }

    /// Structs whose fields differ only in name meet too, under the first one's names.
    fn union_type(&self, first: &DataType, second: &DataType) -> Option<DataType> {
        self.binder.wider_type(first, second).or_else(|| {
            let (DataType::Struct(own), DataType::Struct(other)) = (first, second) else { return None };
            let same = own.fields.len() == other.fields.len()
                && own.fields.iter().zip(&other.fields).all(|(a, b)| a.data_type == b.data_type);
            let fields = own
                .fields
                .iter()
                .zip(&other.fields)
                .map(|(a, b)| StructField { nullable: a.nullable || b.nullable, ..a.clone() });
            same.then(|| DataType::Struct(fields.collect()))
        })
    }

    /// Puts the second list in the order of the first, and likewise the fields of their structs.
    fn match_by_name(
        &self,
        ours: Vec<Typed>,
        mut theirs: Vec<Typed>,
        allow_missing: bool,
    ) -> Result<(Vec<Typed>, Vec<Typed>)> {
        let name = |value: &Typed| value.name.clone().unwrap_or_default();
        for side in [&ours, &theirs] {
            self.no_duplicates(side.iter().map(name).collect())?;
        }
        let absent =
            |value: &Typed| Ok::<_, SparkError>(Typed { name: value.name.clone(), ..Typed::null(&value.data_type)? });
        let mut pairs = vec![];
        for own in ours {
            let other = match theirs.iter().position(|other| self.binder.same_name(&name(other), &name(&own))) {
                Some(at) => theirs.remove(at),
                None if allow_missing => absent(&own)?,
                None => {
                    let message = format!(
                        "The second side has no column `{}`. Pass allowMissingColumns=True to fill it with nulls.",
                        name(&own)
                    );
                    return Err(SparkError::analysis("UNRESOLVED_COLUMN_AMONG_FIELD_NAMES", message));
                }
            };
            pairs.push(self.match_fields(own, other, allow_missing)?);
        }
        let (mut ours, mut matched): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        if allow_missing {
            ours.extend(theirs.iter().map(absent).collect::<Result<Vec<_>>>()?);
        }
        matched.extend(theirs);
        Ok((ours, matched))
    }

    fn match_fields(&self, own: Typed, other: Typed, allow_missing: bool) -> Result<(Typed, Typed)> {
        let (DataType::Struct(first), DataType::Struct(second)) = (&own.data_type, &other.data_type) else {
            return Ok((own, other));
        };
        let fields = |value: &Typed, count| {
            (0..count).map(|index| self.binder.field(value.clone(), index)).collect::<Result<Vec<_>>>()
        };
        if first == second {
            return Ok((own, other));
        }
        let (ours, theirs) =
            self.match_by_name(fields(&own, first.fields.len())?, fields(&other, second.fields.len())?, allow_missing)?;
        let rebuild = |old: Typed, fields: Vec<Typed>| {
            let new = self.binder.call("struct", fields)?.only_if(old.is_not_null());
            Ok::<_, SparkError>(Typed { name: old.name, nullable: old.nullable, ..new })
        };
        Ok((rebuild(own, ours)?, rebuild(other, theirs)?))
    }

    pub(crate) fn no_duplicates(&self, names: Vec<String>) -> Result<()> {
        match (1..names.len()).find(|&at| names[..at].iter().any(|earlier| self.binder.same_name(earlier, &names[at])))
        {
            Some(at) => Err(SparkError::analysis(
                "COLUMN_ALREADY_EXISTS",
                format!("Two columns are named `{}`. Rename one of them.", names[at]),
            )),
            None => Ok(()),
        }
    }
}

pub fn same_width(first: usize, second: usize) -> Result<()> {
    if first != second {
        let message = format!("Both sides need as many columns, but the first has {first} and the second {second}.");
        return Err(SparkError::analysis("NUM_COLUMNS_MISMATCH", message));
    }
    Ok(())
}
