//! Functions and variables that SQL defines.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use firesteel_functions::error::OrSpark;
use firesteel_functions::{function_kind, function_names};
use firesteel_plan::parser::{Parameters, parse_statement};
use firesteel_plan::{
    Command, DataType, Ddl, ErrorClass, Expr, Function, Literal, Relation, RelationKind, Result, Routine, RoutineBody,
    SaveMode, SparkError, Statement, StructField, session_name,
};

use crate::Rows;
use crate::catalog::{Bindings, Entry, Name};
use crate::insert::is_default;
use crate::names::{QualifiedName, matcher, quoted};
use crate::query::{Query, select};
use crate::rows::rows;
use crate::store::{StoredFunction, check_name};

impl Query<'_> {
    pub fn create_function(&self, routine: &Arc<Routine>, temporary: bool, mode: SaveMode) -> Result<()> {
        self.check_distinct(routine.parameters.iter().map(|field| &field.name))
            .map_err(|error| SparkError::analysis("DUPLICATE_ROUTINE_PARAMETER_NAMES", error.message))?;
        let text = routine.name.concat().to_lowercase();
        let name = if temporary { routine.name.clone() } else { self.qualify(&routine.name)?.parts() };
        let used = self.try_call(&Arc::new(Routine { name, ..Routine::clone(routine) }))?;
        let exists = || {
            let message = format!("There is a function {} already. Add OR REPLACE.", quoted(&routine.name));
            if mode == SaveMode::Ignore { Ok(()) } else { Err(SparkError::analysis("ROUTINE_ALREADY_EXISTS", message)) }
        };
        if temporary {
            if mode != SaveMode::Overwrite && self.temporary_functions().contains(&text) {
                return exists();
            }
            let mut state = self.session.state.write();
            Arc::make_mut(&mut state.functions).remove(&text);
            state.names.insert(Name::Function(text), Arc::new(Entry::Routine(routine.clone())));
            return Ok(());
        }
        let name = self.qualify(&routine.name)?;
        check_name(&name.name)?;
        self.database(&name.database)?;
        self.check_lasting(&name, &used)?;
        let lock = self.store()?.lock()?;
        if mode != SaveMode::Overwrite && self.store()?.get::<StoredFunction>(&name)?.is_some() {
            return exists();
        }
        lock.put(&name, &StoredFunction { statement: routine.text.clone(), database: self.current_database() })
    }

    /// Analyses a call with null arguments, and returns the temporary names that it used.
    fn try_call(&self, routine: &Arc<Routine>) -> Result<Bindings> {
        let arguments = routine.parameters.iter().map(|_| Literal::Null(DataType::Null).into()).collect();
        let call = Function { name: "\0".into(), arguments, ..Function::default() };
        let name = Name::Function(call.name.clone());
        let call = match routine.body {
            RoutineBody::Scalar(_) => select(vec![Expr::Function(call)]),
            RoutineBody::Table(_) => RelationKind::TableFunction(call).build(),
            RoutineBody::JavaClass(_) => return Ok(Bindings::new()),
        };
        let mut used = self.analyze_with(&call, &[(name.clone(), Arc::new(Entry::Routine(routine.clone())))].into())?.1;
        used.remove(&name);
        Ok(used)
    }

    pub fn drop_function(&self, parts: &[String], temporary: bool, if_exists: bool) -> Result<()> {
        let (name, text) = (self.qualify(parts)?, parts.join(".").to_lowercase());
        if temporary {
            let mut state = self.session.state.write();
            if Arc::make_mut(&mut state.functions).remove(&text).is_some()
                || state.names.remove(&Name::Function(text.clone())).is_some()
            {
                return Ok(());
            }
        } else if self.store()?.get::<StoredFunction>(&name)?.is_some() {
            return self.store()?.lock()?.remove::<StoredFunction>(&name);
        }
        match function_kind(&text) {
            Some(_) => Err(SparkError::analysis(
                "FORBIDDEN_OPERATION",
                format!("`{text}` is built in, so it cannot be dropped."),
            )),
            None if if_exists => Ok(()),
            None => Err(SparkError::analysis("ROUTINE_NOT_FOUND", format!("There is no function {}.", quoted(parts)))),
        }
    }

    pub fn stored_routine(&self, parts: &[String]) -> Result<Option<Arc<Routine>>> {
        let Ok(name) = self.qualify(parts) else { return Ok(None) };
        let Some(StoredFunction { statement, database }) = self.store()?.get(&name)? else { return Ok(None) };
        match parse_statement(&statement, &Parameters::default())? {
            Statement::Command(Command::Ddl(ref ddl)) if let Ddl::CreateFunction { routine, .. } = &**ddl => {
                Ok(Some(Arc::new(Routine { name: name.parts(), database: Some(database), ..Routine::clone(routine) })))
            }
            _ => {
                Err(SparkError::analysis("CORRUPTED_CATALOG_FUNCTION", format!("{name} is damaged. Create it again.")))
            }
        }
    }

    fn temporary_functions(&self) -> Vec<String> {
        let state = self.session.state.read();
        let routines = state.names.keys().filter(|name| matches!(name, Name::Function(_))).map(Name::text);
        routines.chain(state.functions.keys().map(String::as_str)).map(str::to_owned).collect()
    }

    /// In order. A lasting function's name has three parts, and any other has one.
    pub fn functions(
        &self,
        database: &[String],
        pattern: Option<&str>,
        user: bool,
        system: bool,
    ) -> Result<Vec<Vec<String>>> {
        let (database, matches) = (self.database_name(database), matcher(pattern));
        self.database(&database)?;
        let mut names: Vec<_> = built_in().filter(|_| system).map(|name| vec![name.to_owned()]).collect();
        if user {
            names.extend(self.temporary_functions().into_iter().map(|name| vec![name]));
            names.extend(self.store()?.names::<StoredFunction>(&database)?.iter().map(QualifiedName::parts));
        }
        names.retain(|name| name.last().is_some_and(|name| matches(name)));
        names.sort();
        names.dedup();
        Ok(names)
    }

    pub fn function_name(&self, parts: &[String]) -> Result<Vec<String>> {
        let text = parts.join(".").to_lowercase();
        if built_in().any(|name| name == text) || self.temporary_functions().contains(&text) {
            return Ok(vec![text]);
        }
        let missing = || SparkError::analysis("UNRESOLVED_ROUTINE", format!("There is no function {}.", quoted(parts)));
        Ok(self.stored_routine(parts)?.ok_or_else(missing)?.name.clone())
    }

    fn routine(&self, name: &[String]) -> Result<Option<Arc<Routine>>> {
        match (name, self.session.lookup(&Name::Function(name.concat())).as_deref()) {
            ([_], Some(Entry::Routine(routine))) => Ok(Some(routine.clone())),
            ([_], _) => Ok(None),
            _ => self.stored_routine(name),
        }
    }

    /// The comment and the class, if it has them.
    pub fn function_notes(&self, name: &[String]) -> Result<(Option<String>, Option<String>)> {
        let Some(routine) = self.routine(name)? else { return Ok((None, None)) };
        let class = if let RoutineBody::JavaClass(class) = &routine.body { Some(class.clone()) } else { None };
        Ok((routine.comment.clone(), class))
    }

    pub fn describe_function(&self, parts: &[String]) -> Result<Rows> {
        let name = self.function_name(parts)?;
        let mut lines = vec![format!("Function: {}", name.join("."))];
        match self.routine(&name)?.as_deref() {
            Some(Routine { body: RoutineBody::JavaClass(class), .. }) => lines.push(format!("Class: {class}")),
            Some(Routine { body, parameters, returns, .. }) => {
                lines.push(format!(
                    "Type:     {}",
                    if matches!(body, RoutineBody::Table(_)) { "TABLE" } else { "SCALAR" }
                ));
                let labels = std::iter::once("Input:").chain(std::iter::repeat(""));
                let input =
                    |(label, field): (_, &StructField)| format!("{label:10}{} {}", field.name, field.data_type.sql());
                lines.extend(labels.zip(parameters).map(input));
                lines.extend(returns.as_ref().map(|returns| format!("Returns:  {}", returns.sql())));
            }
            None => {}
        }
        rows("function_desc STRING!", lines.into_iter().map(|line| [line]))
    }

    pub fn declare(
        &self,
        parts: &[String],
        data_type: &Option<DataType>,
        default: &Option<Expr>,
        replace: bool,
    ) -> Result<()> {
        let (name, mut default) = (variable(parts)?, default.clone().unwrap_or(Literal::Null(DataType::Null).into()));
        if !replace && self.session.lookup(&name).is_some() {
            let message = format!("There is a variable {} already. Add OR REPLACE, or use SET VAR.", quoted(parts));
            return Err(SparkError::analysis("VARIABLE_ALREADY_EXISTS", message));
        } else if let Some(data_type) = data_type {
            default = default.cast(data_type.clone());
        }
        let (value, data_type) = self.evaluate(default.clone())?;
        self.session.state.write().names.insert(name, Arc::new(Entry::Variable { value, data_type, default }));
        Ok(())
    }

    pub fn set_variables(&self, names: &[Vec<String>], values: &Arc<Relation>) -> Result<()> {
        let (mut fields, mut defaults, mut values) = (vec![], vec![], values.clone());
        for parts in names {
            let entry = self.session.lookup(&variable(parts)?);
            let Some(Entry::Variable { data_type, default, .. }) = entry.as_deref() else {
                let message = format!("There is no variable {}. DECLARE it first.", quoted(parts));
                return Err(SparkError::analysis("UNRESOLVED_VARIABLE", message));
            };
            fields.push(StructField::new(parts.join("."), data_type.clone(), true));
            defaults.push(default.clone());
        }
        if let RelationKind::Project { input, expressions } = &values.kind
            && input.kind == RelationKind::OneRow
            && expressions.len() == names.len()
        {
            let pairs = expressions.iter().zip(&defaults);
            values =
                select(pairs.map(|(value, default)| if is_default(value) { default } else { value }.clone()).collect());
        }
        let rows = self.analyze(&RelationKind::Limit { input: values, limit: Literal::Integer(2).into() }.build())?.0;
        if rows.schema.len() != names.len() {
            let message = format!("There are {} variables, and {} values for them.", names.len(), rows.schema.len());
            return Err(SparkError::analysis("ASSIGNMENT_ARITY_MISMATCH", message));
        }
        let columns = Vec::from_iter((0..names.len()).map(|at| at.to_string()));
        let expressions =
            columns.iter().zip(&fields).map(|(name, field)| crate::insert::cast(Expr::column(name), field)).collect();
        let cast =
            |input| RelationKind::Project { input: RelationKind::ToDf { input, names: columns }.build(), expressions };
        let mut batches = self.collect(self.over(rows, cast)?.plan)?;
        batches.retain(|batch| batch.num_rows() > 0);
        if batches.iter().map(|batch| batch.num_rows()).sum::<usize>() > 1 {
            return Err(SparkError::new(
                ErrorClass::Spark,
                "ROW_SUBQUERY_TOO_MANY_ROWS",
                "A variable can take only one row.",
            ));
        }
        for (at, (parts, (StructField { data_type, .. }, default))) in
            names.iter().zip(fields.into_iter().zip(defaults)).enumerate()
        {
            let value = match batches.first() {
                Some(batch) => ScalarValue::try_from_array(batch.column(at), 0),
                None => ScalarValue::try_from(firesteel_functions::types::to_arrow(&data_type)),
            };
            let entry = Entry::Variable { value: value.or_spark()?, data_type, default };
            self.session.state.write().names.insert(variable(parts)?, Arc::new(entry));
        }
        Ok(())
    }

    pub fn drop_variable(&self, parts: &[String], if_exists: bool) -> Result<()> {
        match self.session.state.write().names.remove(&variable(parts)?) {
            None if !if_exists => {
                Err(SparkError::analysis("VARIABLE_NOT_FOUND", format!("There is no variable {}.", quoted(parts))))
            }
            _ => Ok(()),
        }
    }

    /// The value of the argument of `IDENTIFIER`.
    pub fn spelled_name(&self, expr: Expr) -> Result<String> {
        let wrong = |kind: &str| {
            SparkError::analysis(format!("NOT_A_CONSTANT_STRING.{kind}"), "IDENTIFIER needs a constant string.")
        };
        let is_column = |error: &SparkError| error.condition.starts_with("UNRESOLVED_COLUMN");
        match self.evaluate(expr).map_err(|error| if is_column(&error) { wrong("NOT_CONSTANT") } else { error })? {
            (_, data_type) if !data_type.is_text() => Err(wrong("WRONG_TYPE")),
            (value, _) => value.try_as_str().flatten().map(str::to_owned).ok_or_else(|| wrong("NULL")),
        }
    }

    pub fn execute_immediate(&self, text: &Expr, into: &[Vec<String>], arguments: &[Expr]) -> Result<Option<Rows>> {
        let (value, data_type) = self.evaluate(text.clone())?;
        let Some(text) = value.try_as_str().flatten() else {
            let condition = if data_type.is_text() { "NULL_QUERY_STRING" } else { "INVALID_EXPR_TYPE_FOR_QUERY" };
            return Err(SparkError::analysis(
                format!("{condition}_EXECUTE_IMMEDIATE"),
                "The statement must be a string.",
            ));
        };
        let evaluate = |expr| self.spelled_name(expr);
        let mut parameters = Parameters { evaluate: Some(&evaluate), ..Parameters::under(&self.conf) };
        for argument in arguments {
            let (name, mut value) = match argument {
                Expr::Alias { expr, name, .. } => (name.last(), Expr::clone(expr)),
                Expr::Attribute { name, .. } => (name.last(), argument.clone()),
                _ => (None, argument.clone()),
            };
            // No column of the statement may stand in for a variable.
            if let Expr::Attribute { name, .. } = &mut value
                && name.len() == 1
            {
                name.splice(..0, ["system".into(), "session".into()]);
            }
            parameters.named.extend(name.map(|name| (name.clone(), value.clone())));
            parameters.positional.push(value);
        }
        match parse_statement(text, &parameters)? {
            Statement::Query(query) if into.is_empty() => self.session.execute(&query, self.interrupt).map(Some),
            Statement::Query(query) => self.set_variables(into, &query).map(|()| None),
            Statement::Command(Command::ExecuteImmediate { .. }) => {
                Err(SparkError::analysis("NESTED_EXECUTE_IMMEDIATE", "EXECUTE IMMEDIATE cannot run another."))
            }
            Statement::Command(command) if into.is_empty() => self.session.command(&command, self.interrupt),
            Statement::Command(_) => {
                Err(SparkError::analysis("INVALID_STATEMENT_FOR_EXECUTE_INTO", "INTO needs a query."))
            }
        }
    }
}

/// The parser and the analyser have a few functions of their own.
fn built_in() -> impl Iterator<Item = &'static str> {
    function_names().chain(["case", "grouping", "grouping_id", "range", "session_window", "sql_keywords", "window"])
}

fn variable(parts: &[String]) -> Result<Name> {
    let message = || format!("{} cannot name a variable. Leave out the qualifier.", quoted(parts));
    let name = session_name(parts).ok_or_else(|| SparkError::analysis("UNRESOLVED_VARIABLE", message()))?;
    Ok(Name::Variable(name.to_lowercase()))
}
