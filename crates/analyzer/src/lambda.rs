//! Calls that take lambdas, and the variables that those bring into scope.

use firesteel_functions::{Typed, lambda};
use firesteel_plan::{Expr, Function, Result, SparkError};

use crate::Analyzer;
use crate::scope::Scope;

fn invalid(kind: &str, message: String) -> SparkError {
    SparkError::analysis(format!("INVALID_LAMBDA_FUNCTION_CALL.{kind}"), message)
}

pub fn misplaced_lambda() -> SparkError {
    let message = "A lambda can only be the last argument of a function such as `transform` or `filter`.";
    invalid("NON_HIGHER_ORDER_FUNCTION", message.into())
}

pub fn subquery_in_lambda() -> SparkError {
    let message = "A lambda cannot hold a subquery. Select the subquery as a column first.";
    SparkError::analysis("UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.HIGHER_ORDER_FUNCTION", message)
}

impl Analyzer<'_> {
    /// `count` arguments come before the lambdas, whose variables take their types from them.
    pub(crate) fn higher_order(
        &mut self,
        scope: Scope,
        name: &str,
        count: usize,
        function: &Function,
    ) -> Result<Typed> {
        let (values, lambdas) = function.arguments.split_at(count.min(function.arguments.len()));
        let mut arguments = values.iter().map(|value| self.expression(scope, value)).collect::<Result<Vec<_>>>()?;
        for (position, argument) in lambdas.iter().enumerate() {
            let depth = self.variables.len();
            let (mut variables, least) = self.binder.lambda_variables(name, &arguments[..count], position, depth)?;
            // Any other expression stands for a lambda that ignores its variables.
            let (names, body) = match argument {
                Expr::Lambda { parameters, body } => (&parameters[..], body.as_ref()),
                body => (&[][..], body),
            };
            if !names.is_empty() && !(least..=variables.len()).contains(&names.len()) {
                let message = format!("The lambda has {} variables, but `{name}` gives it {least}.", names.len());
                return Err(invalid("NUM_ARGS_MISMATCH", message));
            }
            if let Some(twice) =
                (0..names.len()).find(|&at| names[..at].iter().any(|name| self.binder.same_name(name, &names[at])))
            {
                return Err(invalid(
                    "DUPLICATE_ARG_NAMES",
                    format!("The lambda has two variables named `{}`.", names[twice]),
                ));
            }
            variables.truncate(names.len().max(least));
            let named = variables
                .iter()
                .enumerate()
                .map(|(at, variable)| Typed { name: names.get(at).cloned(), ..variable.clone() });
            self.variables.extend(named);
            let body = self.expression(scope, body);
            self.variables.truncate(depth);
            arguments.push(lambda(&variables, body?)?);
        }
        self.binder.at(function.origin).call(name, arguments)
    }

    /// The innermost lambda's variable that a name begins with, or a field of it.
    pub(crate) fn variable(&self, name: &[String]) -> Option<Result<Typed>> {
        let is_named =
            |variable: &&Typed| variable.name.as_ref().is_some_and(|own| self.binder.same_name(own, &name[0]));
        let variable = self.variables.iter().rev().find(is_named)?;
        Some(self.fields(Typed { name: Some(name[0].clone()), ..variable.clone() }, &name[1..]))
    }
}
