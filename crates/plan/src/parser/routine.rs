//! Functions and variables that SQL defines.

use std::sync::Arc;

use super::Parser;
use crate::{Command, DataType, Ddl, Expr, RelationKind, Result, Routine, RoutineBody, StructType};

/// What a function may say of itself. Its body is inlined, so none of it bears on answers.
const CHARACTERISTICS: [&str; 7] = [
    "LANGUAGE SQL",
    "DETERMINISTIC",
    "NOT DETERMINISTIC",
    "CONTAINS SQL",
    "READS SQL DATA",
    "CALLED ON NULL INPUT",
    "SQL SECURITY DEFINER",
];

impl Parser<'_> {
    pub(super) fn create_function(&mut self, temporary: bool, replace: bool) -> Result<Ddl> {
        let mode = self.creation_mode(replace, "INVALID_SQL_SYNTAX.CREATE_ROUTINE_WITH_IF_NOT_EXISTS_AND_REPLACE")?;
        let (mut name, mut parameters, mut returns, mut comment) = (self.name()?, vec![], None, None);
        if temporary {
            name = vec![self.temporary_name(name)?];
        }
        let body = if self.eat("AS") {
            let class = self.string()?;
            if temporary || self.is("USING") {
                return Err(self.unsupported("functions in Java classes"));
            }
            RoutineBody::JavaClass(class)
        } else {
            if !self.eat("( )") {
                parameters = self.tuple(Self::column_definition)?;
            }
            let is_table = self.eat("RETURNS TABLE");
            if is_table && self.is("(") {
                returns = Some(DataType::Struct(StructType::new(self.tuple(Self::column_definition)?)));
            } else if !is_table {
                returns = self.after("RETURNS", Self::data_type)?;
            }
            while self.eat_any(&CHARACTERISTICS) || self.is("COMMENT") {
                comment = self.after("COMMENT", Self::string)?.or(comment);
            }
            self.refuse(&["LANGUAGE", "RETURNS NULL", "SPECIFIC", "SQL SECURITY"])?;
            self.expect("RETURN")?;
            match is_table {
                true => RoutineBody::Table(self.query()?),
                _ if self.any_at(self.at, &["SELECT", "WITH"]) => {
                    RoutineBody::Scalar(Expr::ScalarSubquery(self.query()?))
                }
                _ => RoutineBody::Scalar(self.expression()?),
            }
        };
        let routine =
            Arc::new(Routine { name, parameters, returns, body, comment, database: None, text: self.sql.to_owned() });
        Ok(Ddl::CreateFunction { routine, temporary, mode })
    }

    pub(super) fn declare(&mut self) -> Result<Ddl> {
        let replace = self.eat("OR REPLACE");
        self.eat_any(&["VARIABLE", "VAR"]);
        let names = self.list(Self::name)?;
        self.refuse(&["CURSOR", "CONDITION"])?;
        let has_type = self.is_identifier(self.at) && !self.is("DEFAULT");
        let data_type = has_type.then(|| self.data_type()).transpose()?;
        let default = self.eat_any(&["DEFAULT", "="]).then(|| self.expression()).transpose()?;
        if data_type.is_none() && default.is_none() {
            let condition = "INVALID_SQL_SYNTAX.VARIABLE_TYPE_OR_DEFAULT_REQUIRED";
            return Err(self.error(condition, "A variable needs a type or a default."));
        }
        Ok(Ddl::DeclareVariables { names, data_type, default, replace })
    }

    pub(super) fn set_variables(&mut self) -> Result<Ddl> {
        if self.is("(") {
            let names = self.tuple(Self::name)?;
            self.expect("=")?;
            return Ok(Ddl::SetVariables { names, values: self.parenthesized(Self::query)? });
        }
        let (names, expressions) = self
            .list(|p| {
                let name = p.name()?;
                p.expect("=")?;
                Ok((name, p.expression()?))
            })?
            .into_iter()
            .unzip();
        Ok(Ddl::SetVariables {
            names,
            values: RelationKind::Project { input: RelationKind::OneRow.build(), expressions }.build(),
        })
    }

    pub(super) fn execute_immediate(&mut self) -> Result<Command> {
        let text = self.expression()?;
        let into = self.after("INTO", |p| p.list(Self::name))?;
        let is_list = self.is("USING (") && !self.is_subquery(self.at + 1);
        let list = if is_list { Self::tuple } else { Self::list };
        let arguments = self.after("USING", |p| list(p, Self::named_expression))?;
        Ok(Command::ExecuteImmediate { text, into: into.unwrap_or_default(), arguments: arguments.unwrap_or_default() })
    }
}
