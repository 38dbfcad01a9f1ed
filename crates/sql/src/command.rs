//! Statements that change the session or write files.

use std::sync::Arc;

use firesteel_physical::Interrupt;
use firesteel_plan::{Command, Result, SparkError, SqlConf};

use crate::catalog::{Entry, Name};
use crate::query::Query;
use crate::rows::{redacted, rows};
use crate::{Rows, Session};

/// Settings that a session takes when it starts.
const STATIC_SETTINGS: [&str; 4] = [
    "spark.sql.catalogImplementation",
    "spark.sql.extensions",
    "spark.sql.globalTempDatabase",
    "spark.sql.warehouse.dir",
];
const CORE_SETTINGS: [&str; 6] = [
    "spark.default.parallelism",
    "spark.driver.memory",
    "spark.executor.cores",
    "spark.executor.instances",
    "spark.executor.memory",
    "spark.serializer",
];

impl Session {
    /// Returns rows if the command yields any.
    pub fn command(&self, command: &Command, interrupt: &Interrupt) -> Result<Option<Rows>> {
        match command {
            Command::RegisterFunction(_) => self.obey(command, interrupt),
            _ => self.shared.engine.begin(None).run(|| self.obey(command, interrupt)),
        }
    }

    /// The same for a command that was written in SQL.
    pub fn statement(&self, text: &str, command: &Command, interrupt: &Interrupt) -> Result<Option<Rows>> {
        self.shared.engine.begin(Some(text)).run(|| self.obey(command, interrupt))
    }

    fn obey(&self, command: &Command, interrupt: &Interrupt) -> Result<Option<Rows>> {
        let query = Query::new(self, interrupt);
        match command {
            Command::CreateTempView { name, query: relation, replace, global } => {
                let view = Arc::new(Entry::View(query.bind(relation)?));
                query.add_view(Name::view(name, *global, &query.conf), view, *replace)?;
            }
            Command::Ddl(ddl) => query.run(ddl)?,
            Command::Inspect(inspection) => return query.inspect(inspection).map(Some),
            Command::ExecuteImmediate { text, into, arguments } => {
                return query.execute_immediate(text, into, arguments);
            }
            Command::Set { key, value } => return self.set(key.as_deref(), value.as_deref()).map(Some),
            Command::Reset { key } => self.reset(key.as_deref())?,
            Command::Explain { query, mode } => {
                return rows("plan STRING", [[self.explain(query, *mode, interrupt)?]]).map(Some);
            }
            Command::Write(write) if write.format.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("noop")) => {
                self.shared.engine.discard(query.analyze(&write.input)?.0.plan, &query.conf, interrupt)?
            }
            Command::Write(write) => query.write(write, query.analyze(&write.input)?.0, vec![])?,
            Command::RegisterFunction(function) => {
                let (name, mut state) = (function.name.to_lowercase(), self.state.write());
                state.names.remove(&Name::Function(name.clone()));
                Arc::make_mut(&mut state.functions).insert(name, function.clone());
            }
        }
        Ok(None)
    }

    pub fn drop_temp_view(&self, name: &str) -> bool {
        Query::new(self, &Interrupt::default()).drop_view(&Name::view(name, false, &self.conf()))
    }

    pub fn drop_global_temp_view(&self, name: &str) -> bool {
        Query::new(self, &Interrupt::default()).drop_view(&Name::view(name, true, &self.conf()))
    }

    fn set(&self, key: Option<&str>, value: Option<&str>) -> Result<Rows> {
        if let (Some(key), Some(value)) = (key, value) {
            if self.lookup(&Name::Variable(key.to_lowercase())).is_some() {
                let message = format!("`{key}` is a variable. Use SET VAR.");
                return Err(SparkError::analysis("UNSUPPORTED_FEATURE.SET_VARIABLE_USING_SET", message));
            }
            check_changeable(key)?;
            self.update_conf(|conf: &mut SqlConf| conf.set(key, value))?;
        }
        let conf = self.conf();
        let pairs = match key {
            Some(key) => vec![(key, conf.get(key).unwrap_or("<undefined>"))],
            None => conf.entries().collect(),
        };
        let shown = |(key, own)| (key, value.unwrap_or_else(|| redacted(key, own)));
        rows("key STRING!, value STRING!", pairs.into_iter().map(shown))
    }

    /// Goes back to what the session started with.
    fn reset(&self, key: Option<&str>) -> Result<()> {
        key.map_or(Ok(()), check_changeable)?;
        let mut initial = self.new_session().conf();
        self.update_conf(|conf| {
            initial.set_database(conf.database());
            match key.map(|key| (key, initial.explicit(key))) {
                Some((key, Some(value))) => conf.set(key, value)?,
                Some((key, None)) => conf.unset(key),
                None => *conf = initial,
            }
            Ok(())
        })
    }
}

/// Refuses a setting whose change would have no effect on a session that has started.
pub fn check_changeable(key: &str) -> Result<()> {
    let condition = match key {
        _ if STATIC_SETTINGS.contains(&key) => "CANNOT_MODIFY_STATIC_CONFIG",
        _ if CORE_SETTINGS.contains(&key) => "CANNOT_MODIFY_CONFIG",
        _ => return Ok(()),
    };
    Err(SparkError::analysis(condition, format!("{key} cannot change while a session runs. Set it on the builder.")))
}
