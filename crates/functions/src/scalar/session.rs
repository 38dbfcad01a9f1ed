//! Who and what is running the query.

use std::sync::LazyLock;

use crate::registry::Registry;
use crate::typed::Typed;

/// `SPARK_USER`, or else the account's name. An account with no name is known by its number.
static USER: LazyLock<String> = LazyLock::new(|| {
    std::env::var("SPARK_USER").unwrap_or_else(|_| {
        let id = rustix::process::getuid().as_raw().to_string();
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&id));
        account.and_then(|line| line.split(':').next()).map(str::to_owned).or(std::env::var("USER").ok()).unwrap_or(id)
    })
});

pub(super) fn register(r: &mut Registry) {
    r.rule("current_user user session_user", |_, []| Ok(Typed::string(&USER)));
    r.rule("current_catalog", |_, []| Ok(Typed::string("spark_catalog")));
    r.rule("current_database=current_schema current_schema", |b, []| Ok(Typed::string(b.conf.database())));
    // Spark's second word is the revision of its source.
    r.rule("version", |_, []| Ok(Typed::string(&format!("4.3.0 firesteel-{}", env!("CARGO_PKG_VERSION")))));
}
