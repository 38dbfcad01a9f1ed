//! Statements that change the session or write files.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use firesteel_analyzer::Table;
use firesteel_physical::Interrupt;
use firesteel_plan::{Command, DataType, Relation, Result, SparkError, SqlConf, StructField, StructType, Write};

use crate::catalog::{Bindings, Entry, Name, Query, arrow_schema};
use crate::{Rows, Session};

impl Session {
    /// Returns rows if the command yields any.
    pub fn command(&self, command: &Command, interrupt: &Interrupt) -> Result<Option<Rows>> {
        match command {
            Command::CreateTempView { name, query, replace, global } => {
                self.create_view(name, query, *replace, *global, interrupt)?;
            }
            Command::DropView { name, if_exists } => {
                if !Name::parse(name, &self.conf()).is_some_and(|name| self.drop_view(&name)) && !if_exists {
                    let message =
                        format!("There is no view `{}`. Use DROP VIEW IF EXISTS to allow that.", name.join("`.`"));
                    return Err(SparkError::analysis("TABLE_OR_VIEW_NOT_FOUND", message));
                }
            }
            Command::Set { key, value } => return self.set(key.as_deref(), value.as_deref()).map(Some),
            Command::Reset { key: Some(key) } => self.state.write().conf.unset(key),
            Command::Reset { key: None } => self.state.write().conf = self.new_session().conf(),
            Command::Explain { query, mode } => {
                return strings(["plan"], &[[&self.explain(query, *mode, interrupt)?]]).map(Some);
            }
            Command::Write(write) => self.write(write, interrupt)?,
            Command::RegisterFunction(function) => {
                self.state.write().functions.insert(function.name.to_lowercase(), function.clone());
            }
        }
        Ok(None)
    }

    fn create_view(
        &self,
        text: &str,
        relation: &Arc<Relation>,
        replace: bool,
        global: bool,
        stop: &Interrupt,
    ) -> Result<()> {
        let query = Query::new(self, stop);
        let name = Name::view(text, global, &query.conf);
        if !replace && self.lookup(&name).is_some() {
            let message =
                format!("The temporary view `{text}` exists already. Drop it, replace it or choose another name.");
            return Err(SparkError::analysis("TEMP_TABLE_OR_VIEW_ALREADY_EXISTS", message));
        }
        let view = |bindings| Arc::new(Entry::View { relation: relation.clone(), bindings });
        let (_, bindings) = query.analyze(relation)?;
        let is_sql = relation.plan_id.is_none();
        let view = view((!is_sql).then_some(bindings));
        if is_sql {
            query.analyze_with(relation, &Bindings::from([(name.clone(), view.clone())]))?;
        }
        match global {
            true => self.shared.global_views.write().insert(name, view),
            false => self.state.write().names.insert(name, view),
        };
        Ok(())
    }

    pub fn drop_temp_view(&self, name: &str) -> bool {
        self.drop_view(&Name::view(name, false, &self.conf()))
    }

    pub fn drop_global_temp_view(&self, name: &str) -> bool {
        self.drop_view(&Name::view(name, true, &self.conf()))
    }

    fn drop_view(&self, name: &Name) -> bool {
        match name {
            Name::GlobalView(_) => self.shared.global_views.write().remove(name).is_some(),
            _ => self.state.write().names.remove(name).is_some(),
        }
    }

    pub fn table_exists(&self, name: &[String]) -> bool {
        Name::parse(name, &self.conf()).is_some_and(|name| self.lookup(&name).is_some())
    }

    fn set(&self, key: Option<&str>, value: Option<&str>) -> Result<Rows> {
        if let (Some(key), Some(value)) = (key, value) {
            self.update_conf(|conf: &mut SqlConf| conf.set(key, value))?;
        }
        let conf = self.conf();
        let rows = match key {
            Some(key) => vec![[key, conf.get(key).unwrap_or("<undefined>")]],
            None => conf.entries().map(<[&str; 2]>::from).collect(),
        };
        strings(["key", "value"], &rows)
    }

    fn write(&self, write: &Write, interrupt: &Interrupt) -> Result<()> {
        let query = Query::new(self, interrupt);
        let Table { schema, plan } = query.analyze(&write.input)?.0;
        let rows = || self.shared.engine.rdd(plan, &query.conf, interrupt);
        firesteel_sources::write(write, &StructType::new(schema), rows, &query.context())?;
        self.refresh_cache(interrupt);
        Ok(())
    }
}

fn strings<const N: usize>(names: [&str; N], rows: &[[&str; N]]) -> Result<Rows> {
    let fields = names.map(|name| StructField::new(name, DataType::String, false));
    let column = |index| Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| row[index]))) as ArrayRef;
    let batch =
        RecordBatch::try_new(arrow_schema(&fields), (0..N).map(column).collect()).map_err(SparkError::internal)?;
    Ok((StructType::new(fields.into()), vec![batch]))
}
