//! PostgreSQL.

use std::error::Error as _;
use std::io::Write;
use std::time::Duration;

use arrow::array::RecordBatch;
use firesteel_functions::Zone;
use firesteel_plan::{self as plan, DataType, SparkError};
use firesteel_runtime::{Error, Result};
use postgres::config::{LoadBalanceHosts, SslMode, TargetSessionAttrs};
use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::database::Database;
use super::dialect::{Canceller, Column, Connection, Dialect, Sink, Sql};
use super::link::Link;
use super::postgresql_values::{Parameter, column, copy_text};
use super::tls::{Mode, Tls};
use super::value::Value;
use super::write::{Change, STAGING, Staging, Target, type_name};
use super::{failed, list, lost};

pub struct PostgreSql;

impl Dialect for PostgreSql {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn drivers(&self) -> &'static [&'static str] {
        &["org.postgresql.Driver"]
    }

    /// Those from `stringtype` on only tune the Java driver.
    fn parameters(&self) -> &'static str {
        "user password ssl sslmode sslfactory sslrootcert sslcert sslkey currentSchema ApplicationName options \
         connectTimeout loginTimeout socketTimeout targetServerType loadBalanceHosts \
         stringtype reWriteBatchedInserts defaultRowFetchSize prepareThreshold preparedStatementCacheQueries \
         binaryTransfer tcpKeepAlive assumeMinServerVersion"
    }

    fn configure(&self, database: &mut Database) -> plan::Result<()> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Prefer),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyAuthority),
            ("verify-full", Mode::VerifyHost),
        ];
        let checks =
            [("org.postgresql.ssl.NonValidatingFactory", false), ("org.postgresql.ssl.DefaultJavaSSLFactory", true)];
        let checks = database.choice("sslfactory", &checks)?.unwrap_or(true);
        let implied = if database.flag("ssl")? == Some(true) { Mode::VerifyHost } else { Mode::Prefer };
        let mode = database.choice("sslmode", &modes)?.unwrap_or(implied);
        let file = |name| database.parameter(name).filter(|path| !path.is_empty()).map(str::to_owned);
        let usual_roots =
            std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|path| path.exists());
        database.tls = Tls {
            mode: if mode > Mode::Require && !checks { Mode::Require } else { mode },
            roots: file("sslrootcert").or(usual_roots.map(|path| path.to_string_lossy().into_owned())),
            identity: file("sslcert").zip(file("sslkey")),
        };
        database.take_timeouts(Duration::from_secs(1))?;
        let login = database.number("loginTimeout")?.filter(|seconds| *seconds > 0).map(Duration::from_secs);
        database.connect_timeout = login.or(database.connect_timeout);
        config(database).map(drop)
    }

    fn connect(&self, database: &Database) -> Result<Box<dyn Connection>> {
        let tls = MakeRustlsConnect::new(database.tls.client_config()?);
        let mut client =
            config(database).map_err(firesteel_physical::to_runtime)?.connect(tls.clone()).map_err(error)?;
        let zone = match database.zone {
            Zone::Region(_) => String::from(database.zone),
            fixed => (f64::from(fixed.offset(0)) / 3600.0).to_string(),
        };
        let settings = "SELECT current_setting('server_encoding') = 'UTF8', set_config('TimeZone', $1, false), \
            set_config('DateStyle', 'ISO', false), set_config('search_path', coalesce($2, current_setting('search_path')), false)";
        let text = postgres::types::Type::TEXT;
        let row =
            client.query_typed_one(settings, &[(&zone, text.clone()), (&database.parameter("currentSchema"), text)]);
        let is_utf8 = row.and_then(|row| row.try_get(0)).map_err(error)?;
        Ok(Box::new(Session { client, tls, database: database.clone(), is_utf8 }))
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn as_text(&self, column: &str) -> Option<String> {
        Some(format!("CASE WHEN {column} IS NOT NULL THEN concat({column}) END"))
    }

    fn compares_bytes(&self) -> bool {
        false
    }

    fn placeholder(&self, number: usize, value: &Value) -> Option<String> {
        match value {
            Value::Text(text) if text.contains('\0') => None,
            // Otherwise it would have to fit the column's type.
            Value::Integer(_) => Some(format!("${number}::bigint")),
            _ => Some(format!("${number}")),
        }
    }

    fn column_type(&self, data_type: &DataType) -> Option<String> {
        Some(match data_type {
            DataType::Boolean => "BOOLEAN".into(),
            DataType::Byte => "SMALLINT".into(),
            DataType::Float => "FLOAT4".into(),
            DataType::Binary => "BYTEA".into(),
            DataType::Timestamp => "TIMESTAMP WITH TIME ZONE".into(),
            DataType::Array { element, .. } => format!("{}[]", type_name(element, self)?),
            _ => return None,
        })
    }

    fn stage(&self, link: &Link, target: &Target) -> Result<Staging> {
        // The server would cut a longer name short without an error.
        if let Some(field) = target.fields.iter().find(|field| field.name.replace("\"\"", "\"").len() > 63 + 2) {
            let what = format!("the column name {} in PostgreSQL, whose names have up to 63 bytes,", field.name);
            return Err(firesteel_physical::to_runtime(SparkError::unsupported(what)));
        }
        let tables = "SELECT relname FROM pg_class WHERE relkind = 'r' AND starts_with(relname, $1) \
            AND relnamespace = to_regnamespace(coalesce(nullif($2, ''), quote_ident(current_schema())))";
        let tables = link.texts(tables, &[STAGING, target.parts().0.trim_end_matches('.')])?;
        // A string takes the type of its column, which may be one that Spark lacks, such as uuid or jsonb.
        let columns = target.fields.iter().enumerate().map(|(at, field)| match leaf(&field.data_type) {
            DataType::String if target.is_kept => format!("{} AS c{at}", field.name),
            _ => format!("NULL::{} AS c{at}", type_name(&field.data_type, self).unwrap_or_default()),
        });
        let (columns, from) =
            (list(columns), if target.is_kept { format!("FROM {}", target.table) } else { String::new() });
        target.stage_beside(link, tables, "SELECT pg_try_advisory_lock(hashtextextended($1, 0))::int", |table| {
            format!("CREATE UNLOGGED TABLE {table} AS SELECT {columns}, 0::bigint AS attempt {from} WITH NO DATA")
        })
    }

    fn lock(&self, link: &Link, target: &Target) -> Result<()> {
        link.texts("SELECT pg_advisory_lock(hashtextextended($1, 0))::text", &[&target.lock_name()]).map(drop)
    }

    fn publish(&self, link: &Link, target: &Target, change: Change) -> Result<Vec<String>> {
        let Target { table, options, .. } = target;
        let level = options.isolation.as_ref().map(|level| format!(" ISOLATION LEVEL {level}")).unwrap_or_default();
        let truncate = format!("TRUNCATE TABLE ONLY {table}{}", if options.cascade { " CASCADE" } else { "" });
        let mut statements = [vec![format!("BEGIN{level}")], target.statements(change, truncate)].concat();
        if let (Some(comment), Change::Create | Change::Replace) = (&options.comment, change) {
            let literal = link.texts("SELECT quote_literal($1::text)", &[comment])?.concat();
            statements.push(format!("COMMENT ON TABLE {table} IS {literal}"));
        }
        statements.push("COMMIT".into());
        Ok(statements)
    }
}

fn leaf(data_type: &DataType) -> &DataType {
    if let DataType::Array { element, .. } = data_type { leaf(element) } else { data_type }
}

fn config(database: &Database) -> plan::Result<Config> {
    let mut config = Config::new();
    for (host, port) in &database.hosts {
        config.host(host).port(port.unwrap_or(5432));
    }
    config.dbname(&database.name).application_name(database.parameter("ApplicationName").unwrap_or("Firesteel"));
    config.keepalives_idle(Duration::from_secs(60)).ssl_mode(match database.tls.mode {
        Mode::Disable => SslMode::Disable,
        Mode::Prefer => SslMode::Prefer,
        _ => SslMode::Require,
    });
    database.parameter("user").map(|user| config.user(user));
    database.parameter("password").map(|password| config.password(password));
    database.parameter("options").map(|options| config.options(options));
    // Each host gets its share of the time.
    database.connect_timeout.map(|limit| config.connect_timeout(limit / database.hosts.len() as u32));
    let servers = [
        ("any", TargetSessionAttrs::Any),
        ("primary", TargetSessionAttrs::ReadWrite),
        ("master", TargetSessionAttrs::ReadWrite),
        ("secondary", TargetSessionAttrs::ReadOnly),
    ];
    database.choice("targetServerType", &servers)?.map(|servers| config.target_session_attrs(servers));
    if database.flag("loadBalanceHosts")? == Some(true) {
        config.load_balance_hosts(LoadBalanceHosts::Random);
    }
    Ok(config)
}

fn error(error: postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        return lost(error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}")));
    };
    let notes = [refusal.detail(), refusal.hint(), refusal.where_()].into_iter().flatten();
    let message = notes.fold(format!("PostgreSQL says: {}.", refusal.message()), |text, note| text + " " + note);
    let is_passing = ["08", "53300", "57P"].iter().any(|class| refusal.code().code().starts_with(class));
    if is_passing { lost(message) } else { failed(message) }
}

struct Session {
    client: Client,
    tls: MakeRustlsConnect,
    database: Database,
    /// Whether the order of the server's bytes is Spark's.
    is_utf8: bool,
}

impl Connection for Session {
    fn execute(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).map_err(error)
    }

    fn query(&mut self, sql: &Sql, sink: Sink) -> Result<()> {
        let values = sql.values.iter().map(|value| Parameter::new(value, self.database.zone));
        let mut rows = self.client.query_raw(&sql.text, values).map_err(error)?;
        while let Some(row) = rows.next().map_err(error)? {
            for at in 0..row.len() {
                sink(at, row.try_get(at).map_err(error)?)?;
            }
        }
        Ok(())
    }

    fn describe(&mut self, select: &str, table: &str) -> Result<Result<Vec<Column>, String>> {
        let statement = match self.client.prepare(&format!("{select} * FROM {table} WHERE 1=0")) {
            Err(missing) if missing.code() == Some(&SqlState::UNDEFINED_TABLE) => {
                return Ok(Err(firesteel_physical::from_runtime(error(missing)).message));
            }
            statement => statement.map_err(error)?,
        };
        let describe = |own: &postgres::Column| {
            let mut dimensions = 0;
            if let (postgres::types::Kind::Array(_), Some(table)) = (own.type_().kind(), own.table_oid()) {
                let sql = "SELECT attndims::int FROM pg_attribute WHERE attrelid = $1 AND attnum = $2";
                let row = self.client.query_one(sql, &[&table, &own.column_id()]);
                dimensions = row.and_then(|row| row.try_get(0)).map_err(error)?;
            }
            Ok(column(own, dimensions, self.is_utf8, &self.database))
        };
        statement.columns().iter().map(describe).collect::<Result<_>>().map(Ok)
    }

    fn insert(&mut self, table: &str, rows: &RecordBatch, _: usize) -> Result<()> {
        let text = copy_text(rows, self.database.zone)?;
        let mut copy = self.client.copy_in(&format!("COPY {table} FROM STDIN")).map_err(error)?;
        text.as_bytes().chunks(1 << 16).try_for_each(|chunk| copy.write_all(chunk)).map_err(lost)?;
        copy.finish().map(drop).map_err(error)
    }

    fn canceller(&self) -> Canceller {
        let (token, tls) = (self.client.cancel_token(), self.tls.clone());
        Box::new(move || token.cancel_query(tls.clone()).unwrap_or_default())
    }
}
