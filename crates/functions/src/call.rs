//! A bound call of a kernel, as DataFusion runs it.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, UInt32Array, new_empty_array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{ArrowPrimitiveType, DataType as Arrow};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{ScalarFunction, schema_name_from_exprs};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::logical_expr::{TypeSignature, Volatility};
use firesteel_plan::{DataType, Origin, Result, SparkError};
use serde::{Deserialize, Serialize};

use crate::Zone;
use crate::cast::Mode;
use crate::error::{OrSpark, external};
use crate::registry::REGISTRY;
use crate::types::to_arrow;

/// Everything that a kernel's result depends on but its arguments. It travels to executors as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Call {
    pub name: String,
    /// An index into the registry, which is the same in every process of an application.
    pub function: usize,
    pub arguments: Vec<DataType>,
    pub result: DataType,
    pub mode: Mode,
    pub zone: Zone,
    pub fallible: bool,
    pub origin: Origin,
}

/// A batch of arguments. A constant is an array of one value.
pub(crate) struct Arguments {
    pub arrays: Vec<ArrayRef>,
    pub rows: usize,
}

/// Arguments are coerced already, so DataFusion is to accept any.
pub(crate) fn any_signature(volatility: Volatility) -> Signature {
    Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], volatility)
}

/// The name under which the kernel of a call is registered.
pub fn kernel_name(function: &ScalarFunction) -> Option<&str> {
    Some(&function.func.inner().downcast_ref::<Call>()?.name)
}

pub(crate) static ANY: LazyLock<Signature> = LazyLock::new(|| any_signature(Volatility::Immutable));

impl Call {
    /// A call on constants becomes its value, unless it fails: that must wait until a row needs the value.
    pub fn into_expr(self, arguments: Vec<Expr>) -> Expr {
        let constants = arguments.iter().map(|argument| Some(ColumnarValue::Scalar(argument.as_literal()?.clone())));
        match constants
            .collect::<Option<Vec<_>>>()
            .filter(|_| !self.is_text_of_bytes())
            .map(|constants| self.run(constants, 1))
        {
            Some(Ok(ColumnarValue::Scalar(value))) => Expr::Literal(value, None),
            _ => ScalarUDF::from(self).call(arguments),
        }
    }

    /// Such a cast replaces what is not UTF-8, so it stays a call, from which a cast back can take the bytes.
    pub fn is_text_of_bytes(&self) -> bool {
        self.name == "$cast" && self.arguments == [DataType::Binary] && self.result == DataType::String
    }

    fn run(&self, values: Vec<ColumnarValue>, rows: usize) -> Result<ColumnarValue> {
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.arrow_type())));
        }
        let function = REGISTRY.functions.get(self.function);
        let kernel = function.and_then(|function| function.kernel.as_ref());
        let kernel = kernel.ok_or_else(|| SparkError::internal(format!("`{}` has no kernel", self.name)))?;
        let constant = values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
        let arrays = values.into_iter().map(|value| value.into_array(1)).collect::<Result<_, _>>().or_spark()?;
        let arguments = Arguments { arrays, rows: if constant { 1 } else { rows } };
        let all_null = |array: &ArrayRef| array.logical_null_count() == array.len();
        let result = if self.is_strict() && arguments.arrays.iter().any(all_null) {
            new_null_array(&self.arrow_type(), arguments.rows)
        } else {
            kernel(self, &arguments)?
        };
        if constant {
            return ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar).or_spark();
        }
        Ok(ColumnarValue::Array(result))
    }

    pub fn arrow_type(&self) -> Arrow {
        to_arrow(&self.result)
    }

    /// An error under ANSI mode, and otherwise null.
    pub fn fail<T>(&self, error: impl FnOnce() -> SparkError) -> Result<Option<T>> {
        if self.mode == Mode::Ansi { Err(error()) } else { Ok(None) }
    }

    /// Applies `operation` to one numeric argument. Where it gives `None`, the call [fails](Self::fail).
    pub fn unary<T: ArrowPrimitiveType, R: ArrowPrimitiveType>(
        &self,
        arguments: &Arguments,
        operation: impl Fn(T::Native) -> Option<R::Native>,
        error: &dyn Fn(T::Native) -> SparkError,
    ) -> Result<ArrayRef> {
        let values = arguments.arrays[0].as_primitive::<T>().values();
        let mut failed = false;
        let results = values.iter().map(|&value| or_flag(operation(value), &mut failed)).collect();
        let nulls =
            self.nulls(arguments, failed, &|row| operation(values[row]).is_some(), &|row| error(values[row]))?;
        Ok(self.finish::<R>(results, nulls))
    }

    /// Like [`Self::unary`], for two arguments.
    ///
    /// The first pass has no branch on nulls or failures, so that it vectorises. Only if some slot failed, perhaps a
    /// null one, does a second pass look for it.
    pub fn binary<T: ArrowPrimitiveType, R: ArrowPrimitiveType>(
        &self,
        arguments: &Arguments,
        operation: impl Fn(T::Native, T::Native) -> Option<R::Native>,
        error: &dyn Fn(T::Native, T::Native) -> SparkError,
    ) -> Result<ArrayRef> {
        let [left, right] = [0, 1].map(|side| &arguments.arrays[side].as_primitive::<T>().values()[..]);
        let mut failed = false;
        let results = match (left, right) {
            (_, &[b]) => left.iter().map(|&a| or_flag(operation(a, b), &mut failed)).collect(),
            (&[a], _) => right.iter().map(|&b| or_flag(operation(a, b), &mut failed)).collect(),
            _ => left.iter().zip(right).map(|(&a, &b)| or_flag(operation(a, b), &mut failed)).collect(),
        };
        let (a, b) = (|row| left[arguments.at(0, row)], |row| right[arguments.at(1, row)]);
        let succeeds = |row| operation(a(row), b(row)).is_some();
        let nulls = self.nulls(arguments, failed, &succeeds, &|row| error(a(row), b(row)))?;
        Ok(self.finish::<R>(results, nulls))
    }

    fn nulls(
        &self,
        arguments: &Arguments,
        failed: bool,
        succeeds: &dyn Fn(usize) -> bool,
        error: &dyn Fn(usize) -> SparkError,
    ) -> Result<Option<NullBuffer>> {
        let nulls = arguments.nulls();
        if !failed {
            return Ok(nulls);
        }
        let valid = (0..arguments.rows).map(|row| match nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            true if !succeeds(row) => self.fail::<()>(|| error(row)).map(|_| false),
            valid => Ok(valid),
        });
        valid.collect::<Result<_>>().map(Some)
    }

    fn finish<R: ArrowPrimitiveType>(&self, values: Vec<R::Native>, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(PrimitiveArray::<R>::new(values.into(), nulls).with_data_type(self.arrow_type()))
    }
}

#[inline(always)]
fn or_flag<T: Default>(value: Option<T>, failed: &mut bool) -> T {
    *failed |= value.is_none();
    value.unwrap_or_default()
}

impl Arguments {
    /// Where an argument keeps its value for `row`.
    #[inline]
    pub fn at(&self, argument: usize, row: usize) -> usize {
        if self.arrays[argument].len() == 1 { 0 } else { row }
    }

    /// An argument with a value for each row.
    pub fn full(&self, argument: usize) -> Result<ArrayRef> {
        let array = &self.arrays[argument];
        if array.len() == self.rows {
            return Ok(array.clone());
        }
        take(array, &UInt32Array::from(vec![0; self.rows]), None).or_spark()
    }

    pub fn all_full(&self) -> Result<Vec<ArrayRef>> {
        (0..self.arrays.len()).map(|argument| self.full(argument)).collect()
    }

    /// The rows in which some argument is null. A strict kernel never sees a null constant.
    pub fn nulls(&self) -> Option<NullBuffer> {
        let columns = self.arrays.iter().filter(|array| array.len() == self.rows);
        columns.fold(None, |nulls, array| NullBuffer::union(nulls.as_ref(), array.logical_nulls().as_ref()))
    }
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        self.name.trim_start_matches('$')
    }

    /// DataFusion names every level of an expression to find its type, which is quadratic unless deep ones are cut.
    fn schema_name(&self, arguments: &[Expr]) -> datafusion::error::Result<String> {
        let mut counts = 0..;
        let is_large =
            arguments.iter().any(|argument| argument.exists(|_| Ok(counts.next() > Some(32))).unwrap_or(true));
        let texts = if is_large { "...".into() } else { schema_name_from_exprs(arguments)? };
        Ok(format!("{}({texts})", self.name()))
    }

    fn signature(&self) -> &Signature {
        &ANY
    }

    fn return_type(&self, _: &[Arrow]) -> datafusion::error::Result<Arrow> {
        Ok(self.arrow_type())
    }

    fn is_strict(&self) -> bool {
        REGISTRY.functions.get(self.function).is_some_and(|function| function.strict)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        self.run(arguments.args, arguments.number_rows).map_err(|error| external(error.at(self.origin)))
    }
}
