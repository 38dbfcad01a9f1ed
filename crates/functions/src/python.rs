//! A Python function's place in an expression. The physical planner moves it into an operator of its own.

use std::sync::Arc;

use arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use firesteel_plan::{DataType, SparkError};

use crate::call::any_signature;
use crate::error::external;
use crate::typed::Typed;
use crate::types::{TypeClass, to_arrow};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PythonUdf {
    pub function: Arc<firesteel_plan::PythonUdf>,
    pub argument_types: Vec<DataType>,
    /// The keyword by which each argument is passed, if any.
    pub keywords: Vec<Option<String>>,
    signature: Signature,
}

impl PythonUdf {
    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref()
    }

    pub fn call(
        function: &Arc<firesteel_plan::PythonUdf>,
        arguments: Vec<Typed>,
        keywords: Vec<Option<String>>,
    ) -> Typed {
        let printed = |(argument, keyword): (&Typed, &Option<String>)| {
            keyword.iter().map(|key| format!("{key} => ")).collect::<String>() + &argument.sql
        };
        let texts: Vec<_> = arguments.iter().zip(&keywords).map(printed).collect();
        let sql = format!("{}({})", function.name, texts.join(", "));
        let (argument_types, arguments) = arguments.into_iter().map(|typed| (typed.data_type, typed.expr)).unzip();
        let signature =
            any_signature(if function.deterministic { Volatility::Immutable } else { Volatility::Volatile });
        let udf = ScalarUDF::from(Self { function: function.clone(), argument_types, keywords, signature });
        Typed::new(udf.call(arguments), function.return_type.without_lengths(), true).printed(sql)
    }
}

impl ScalarUDFImpl for PythonUdf {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> datafusion::error::Result<Arrow> {
        Ok(to_arrow(&self.function.return_type))
    }

    /// Constant folding calls this too, and leaves the call in place when it fails.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        Err(external(SparkError::unsupported(format!("the Python function `{}` in this place", self.name()))))
    }
}
