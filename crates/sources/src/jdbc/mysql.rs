//! MySQL and MariaDB. A transaction there cannot create or drop a table, so a new one is built aside and renamed.

use std::time::Duration;

use firesteel_functions::Zone;
use firesteel_plan::{self as plan, DataType};
use firesteel_runtime::Result;

use super::database::{Database, Scheme};
use super::dialect::{Connection, Dialect};
use super::link::Link;
use super::mysql_connection::{Conversions, Session};
use super::tls::Mode;
use super::value::Value;
use super::write::{Change, STAGING, Staging, Target, type_name};
use super::{failed, list};

/// Takes a schema's name, which may be empty.
const SCHEMA: &str = "coalesce(nullif(?, ''), database())";

pub struct MySql;

impl Dialect for MySql {
    fn name(&self) -> &'static str {
        "MySQL"
    }

    fn drivers(&self) -> &'static [&'static str] {
        &["com.mysql.cj.jdbc.Driver", "com.mysql.jdbc.Driver", "org.mariadb.jdbc.Driver"]
    }

    /// Those from `useUnicode` on only tune the Java drivers.
    fn parameters(&self) -> &'static str {
        "user password sslMode useSSL requireSSL verifyServerCertificate trustServerCertificate serverSslCert \
         connectTimeout socketTimeout connectionTimeZone serverTimezone sessionVariables zeroDateTimeBehavior \
         tinyInt1isBit yearIsDateType useCompression \
         useUnicode characterEncoding allowPublicKeyRetrieval rewriteBatchedStatements useCursorFetch \
         defaultFetchSize useServerPrepStmts cachePrepStmts prepStmtCacheSize prepStmtCacheSqlLimit autoReconnect \
         failOverReadOnly maxReconnects tcpKeepAlive allowMultiQueries useLegacyDatetimeCode permitMysqlScheme \
         useJDBCCompliantTimezoneShift"
    }

    fn configure(&self, database: &mut Database) -> plan::Result<()> {
        let modes = [
            ("DISABLED", Mode::Disable),
            ("PREFERRED", Mode::Prefer),
            ("REQUIRED", Mode::Require),
            ("VERIFY_CA", Mode::VerifyAuthority),
            ("VERIFY_IDENTITY", Mode::VerifyHost),
            ("disable", Mode::Disable),
            ("trust", Mode::Require),
            ("verify-full", Mode::VerifyHost),
        ];
        let is_set = |name| database.flag(name).map(|flag| flag == Some(true));
        let implied = match database.flag("useSSL")? {
            Some(false) => Mode::Disable,
            _ if is_set("verifyServerCertificate")? => Mode::VerifyAuthority,
            Some(true) if database.scheme == Scheme::MariaDb && !is_set("trustServerCertificate")? => Mode::VerifyHost,
            Some(true) if database.scheme == Scheme::MariaDb => Mode::Require,
            _ if is_set("requireSSL")? => Mode::Require,
            _ => Mode::Prefer,
        };
        database.tls.mode = database.choice("sslMode", &modes)?.unwrap_or(implied);
        database.tls.roots = database.parameter("serverSslCert").map(str::to_owned);
        let zone = database.parameter("connectionTimeZone").or(database.parameter("serverTimezone"));
        if let Some(zone) = zone.filter(|zone| !zone.eq_ignore_ascii_case("LOCAL")) {
            // A URL's plus sign is read as a space.
            database.zone = Zone::parse(&zone.replace(' ', "+"))?;
        }
        Conversions::of(database)?;
        database.take_timeouts(Duration::from_millis(1))
    }

    fn connect(&self, database: &Database) -> Result<Box<dyn Connection>> {
        Ok(Box::new(Session::open(database)?))
    }

    fn takes_hints(&self) -> bool {
        true
    }

    fn placeholder(&self, _: usize, value: &Value) -> Option<String> {
        match value {
            // Text would be compared as a double.
            Value::Decimal(_, scale) => (*scale <= 30).then(|| format!("CAST(? AS DECIMAL(65, {scale}))")),
            _ => value.is_finite().then(|| "?".into()),
        }
    }

    fn column_type(&self, data_type: &DataType) -> Option<String> {
        let name = match data_type {
            DataType::Byte => "TINYINT",
            DataType::String => "LONGTEXT",
            // Spark declares these without a fraction, which is then lost.
            DataType::Timestamp => "TIMESTAMP(6)",
            DataType::TimestampNtz => "DATETIME(6)",
            _ => return None,
        };
        Some(name.into())
    }

    fn stage(&self, link: &Link, target: &Target) -> Result<Staging> {
        let tables = format!(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = {SCHEMA} AND instr(table_name, ?) = 1"
        );
        let tables = link.texts(&tables, &[&names(target)[0], STAGING])?;
        let columns = list(target.fields.iter().enumerate().map(|(at, field)| match field.data_type {
            DataType::Boolean => format!("c{at} TINYINT"),
            DataType::Binary => format!("c{at} LONGBLOB"),
            DataType::Timestamp => format!("c{at} DATETIME(6)"),
            ref other => format!("c{at} {}", type_name(other, self).unwrap_or_default()),
        }));
        target.stage_beside(link, tables, "SELECT GET_LOCK(?, 0)", |table| {
            format!("CREATE TABLE {table} ({columns}, attempt BIGINT) CHARACTER SET utf8mb4")
        })
    }

    fn lock(&self, link: &Link, target: &Target) -> Result<()> {
        let is_held = link.texts("SELECT GET_LOCK(?, 31536000)", &[&target.lock_name()])? == ["1"];
        is_held.then_some(()).ok_or_else(|| failed("The wait for another write to the table was interrupted."))
    }

    fn publish(&self, link: &Link, target: &Target, change: Change) -> Result<Vec<String>> {
        let (Target { table, options, .. }, staging) = (target, format!("{}{}", target.parts().0, target.staging));
        check(link, target, change)?;
        let level = options.isolation.iter().map(|level| format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}"));
        let mut statements: Vec<_> = level.collect();
        if let Change::Append | Change::Truncate = change {
            // TRUNCATE would commit at once.
            statements.push("BEGIN".into());
            statements.extend(target.statements(change, format!("DELETE FROM {table}")));
            statements.push("COMMIT".into());
            return Ok(statements);
        }
        let new = format!("{staging}_new");
        statements.push(target.create(&new));
        if let Some(comment) = &options.comment {
            let has_escapes = !link.texts("SELECT @@sql_mode", &[])?.concat().contains("NO_BACKSLASH_ESCAPES");
            let comment = comment.replace('\'', "''").replace('\\', if has_escapes { "\\\\" } else { "\\" });
            statements.push(format!("ALTER TABLE {new} COMMENT = '{comment}'"));
        }
        let aside = if change == Change::Replace { format!("{table} TO {staging}_old, ") } else { String::new() };
        statements.extend([target.fill(&new), format!("RENAME TABLE {aside}{new} TO {table}")]);
        Ok(statements)
    }
}

/// The target's schema, which may be empty, and its name, without their quotes.
fn names(target: &Target) -> [String; 2] {
    let (schema, name) = target.parts();
    [schema.strip_suffix('.').unwrap_or_default(), name].map(str::trim).map(|name| {
        let unquoted =
            |quote: &str| Some(name.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote));
        unquoted("`").or_else(|| unquoted("\"")).unwrap_or_else(|| name.to_owned())
    })
}

/// Refuses a change that could not be undone, or that `DROP` and `TRUNCATE` would have refused.
fn check(link: &Link, target: &Target, change: Change) -> Result<()> {
    let (table, [schema, name]) = (target.table, names(target));
    let kind = format!(
        "SELECT table_type, transactions FROM information_schema.tables t LEFT JOIN information_schema.engines e \
         ON e.engine = t.engine WHERE table_schema = {SCHEMA} AND table_name = ?"
    );
    let children = format!(
        "SELECT table_name FROM information_schema.referential_constraints WHERE unique_constraint_schema = {SCHEMA} \
         AND referenced_table_name = ? AND (constraint_schema, table_name) <> (unique_constraint_schema, referenced_table_name)"
    );
    let [kind, transactions] = &link.texts(&kind, &[&schema, &name])?[..] else { return Ok(()) };
    let problem = match change {
        Change::Replace | Change::Truncate if kind == "VIEW" => "is a view, which cannot be overwritten".into(),
        Change::Append | Change::Truncate if transactions == "NO" => {
            "has an engine without transactions, so a failed write could not be undone. Convert it to InnoDB".into()
        }
        Change::Replace | Change::Truncate if let [child, ..] = &link.texts(&children, &[&schema, &name])?[..] => {
            format!("cannot be overwritten, because a foreign key of `{child}` refers to it")
        }
        _ => return Ok(()),
    };
    Err(failed(format!("The table {table} {problem}.")))
}
