//! A Python function's place in a plan. The physical planner moves it into an operator of its own.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType as Arrow;
use datafusion::common::{DFSchemaRef, DataFusionError, Result};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, SortExpr, UserDefinedLogicalNodeCore, Volatility, WindowFunctionDefinition,
};
use firesteel_plan::{PythonCall, SparkError};

use crate::call::any_signature;
use crate::error::external;
use crate::types::to_arrow;

/// Stands for a scalar, aggregate or window function.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PythonUdf {
    pub call: PythonCall,
    signature: Signature,
}

impl PythonUdf {
    pub fn new(call: PythonCall) -> Self {
        let volatility = if call.function.deterministic { Volatility::Immutable } else { Volatility::Volatile };
        Self { call, signature: any_signature(volatility) }
    }

    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref()
    }

    /// The call that `expr` is, perhaps under an alias, and its arguments.
    pub fn called_by(expr: &Expr) -> Option<(&PythonCall, &[Expr])> {
        fn aggregate(function: &AggregateUDF) -> Option<&PythonCall> {
            function.inner().downcast_ref::<PythonUdf>().map(|udf| &udf.call)
        }
        match expr {
            Expr::Alias(alias) => Self::called_by(&alias.expr),
            Expr::ScalarFunction(call) => Some((&Self::of(&call.func)?.call, &call.args)),
            Expr::AggregateFunction(call) => Some((aggregate(&call.func)?, &call.params.args)),
            Expr::WindowFunction(call) if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun => {
                Some((aggregate(function)?, &call.params.args))
            }
            _ => None,
        }
    }

    fn misplaced(&self) -> DataFusionError {
        external(SparkError::unsupported(format!("the Python function `{}` in this place", self.call.function.name)))
    }
}

impl ScalarUDFImpl for PythonUdf {
    fn name(&self) -> &str {
        &self.call.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> Result<Arrow> {
        Ok(to_arrow(&self.call.function.return_type))
    }

    /// Constant folding calls this too, and leaves the call in place when it fails.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Err(self.misplaced())
    }
}

impl AggregateUDFImpl for PythonUdf {
    fn name(&self) -> &str {
        &self.call.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> Result<Arrow> {
        Ok(to_arrow(&self.call.function.return_type))
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Err(self.misplaced())
    }
}

/// Replaces the rows of each partition or group by whatever a function makes of them. Columns are given by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PythonNode {
    pub call: Arc<PythonCall>,
    pub input: LogicalPlan,
    pub arguments: Vec<String>,
    /// If absent, rows stay in their partitions.
    pub keys: Option<Vec<String>>,
    /// Of the rows within a group. Each key is a column.
    pub order: Vec<SortExpr>,
    pub barrier: bool,
    pub schema: DFSchemaRef,
}

impl PartialOrd for PythonNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for PythonNode {
    fn name(&self) -> &str {
        "MapInPython"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MapInPython: {}({})", self.call.function.name, self.arguments.join(", "))
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.remove(0), ..self.clone() })
    }
}
