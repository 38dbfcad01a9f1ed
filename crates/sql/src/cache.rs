//! Persisted queries. A later query reads one wherever it contains that DataFrame, or anything of the same meaning.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use firesteel_analyzer::{Candidate, Table};
use firesteel_physical::{CachedTable, Interrupt};
use firesteel_plan::{DataType, Relation, Result, SparkError, StructField};
use firesteel_runtime::StorageLevel;

use crate::Session;
use crate::catalog::{Definition, Entry, Name};
use crate::location::Location;
use crate::meaning::hash;
use crate::names::{Found, QualifiedName};
use crate::query::{Query, Reads, arrow_schema};
use crate::tables::named;

pub(crate) struct Cached {
    pub definition: Definition,
    pub reads: Reads,
    pub table: Arc<CachedTable>,
    schema: Vec<StructField>,
}

impl Session {
    /// Nothing is computed until a query needs it. A relation that is already persisted keeps its level.
    pub fn persist(&self, relation: &Arc<Relation>, level: StorageLevel, interrupt: &Interrupt) -> Result<()> {
        let query = Query::new(self, interrupt);
        query.persist(self.text_of(relation).as_deref(), &query.unbound(relation), level)
    }

    pub fn unpersist(&self, relation: &Arc<Relation>) -> Result<()> {
        let interrupt = Interrupt::default();
        let query = Query::new(self, &interrupt);
        query.unpersist(&query.unbound(relation));
        Ok(())
    }

    pub fn storage_level(&self, relation: &Arc<Relation>) -> Result<Option<StorageLevel>> {
        let interrupt = Interrupt::default();
        let query = Query::new(self, &interrupt);
        Ok(query.find_cached(&query.unbound(relation)).map(|cached| cached.table.level))
    }

    pub fn cache_table(&self, name: &[String], level: StorageLevel, interrupt: &Interrupt) -> Result<()> {
        let query = Query::new(self, interrupt);
        query.persist(Some(&format!("In-memory table {}", name.join("."))), &query.definition(name)?, level)
    }

    pub fn is_cached(&self, name: &[String], interrupt: &Interrupt) -> Result<bool> {
        let query = Query::new(self, interrupt);
        Ok(query.find_cached(&query.definition(name)?).is_some())
    }

    pub fn clear_cache(&self) {
        self.uncache(|_| true);
    }

    /// The names of columns make no difference.
    pub fn same_semantics(&self, left: &Arc<Relation>, right: &Arc<Relation>, interrupt: &Interrupt) -> Result<bool> {
        let query = Query::new(self, interrupt);
        let (first, second) = (query.analyze(left)?.0, query.analyze(right)?.0);
        Ok(left == right || query.means_same(&first, &second.schema, &second.plan)?)
    }

    pub fn semantic_hash(&self, relation: &Arc<Relation>, interrupt: &Interrupt) -> Result<i32> {
        let query = Query::new(self, interrupt);
        let plan = query.analyze(relation)?.0.plan;
        let meaning = query.meanings.borrow_mut().of(&plan)?;
        Ok(hash(&meaning) as i32)
    }

    pub(crate) fn has_cached(&self) -> bool {
        !self.shared.cache.read().is_empty()
    }

    pub(crate) fn uncache(&self, condition: impl Fn(&Cached) -> bool) -> Vec<Arc<Cached>> {
        let removed: Vec<_> = self.shared.cache.write().extract_if(.., |cached| condition(cached)).collect();
        removed.iter().for_each(|cached| cached.table.release());
        removed
    }

    /// This very DataFrame or view. Each analysis of it may differ, as in the seeds of its random numbers.
    pub(crate) fn cached_as(
        &self,
        relation: &Relation,
        lookup: impl Fn(&Name) -> Option<Arc<Entry>>,
    ) -> Option<Arc<Cached>> {
        // The same piece of SQL text may mean something else inside another query.
        let is_same = |own: &Relation| std::ptr::eq(own, relation) || relation.plan_id.is_some() && own == relation;
        let candidates: Vec<_> =
            self.shared.cache.read().iter().filter(|cached| is_same(&cached.definition.relation)).cloned().collect();
        let unchanged = |(name, entry)| lookup(name).is_some_and(|now| Arc::ptr_eq(&now, entry));
        candidates.iter().find(|cached| cached.definition.bindings.iter().all(unchanged)).cloned()
    }
}

impl Query<'_> {
    fn definition(&self, name: &[String]) -> Result<Definition> {
        Ok(match self.require(name)? {
            Found::Temporary(_, ref entry) if let Entry::View(definition) = &**entry => definition.clone(),
            found => self.unbound(&named(&found.parts())),
        })
    }

    fn persist(&self, name: Option<&str>, definition: &Definition, level: StorageLevel) -> Result<()> {
        if self.find_cached(definition).is_none() {
            let query = Query::new(self.session, self.interrupt);
            let (Table { schema, plan }, bindings, _) = query.expand(definition)?;
            let name = name.map_or_else(|| frame_name(&schema), String::from);
            let table = Arc::new(CachedTable::new(name, plan, arrow_schema(&schema), level));
            let definition = Definition { bindings, is_sealed: true, ..definition.clone() };
            let cached = Cached { definition, reads: query.reads.take(), table, schema };
            self.session.shared.cache.write().push(Arc::new(cached));
        }
        Ok(())
    }

    pub fn unpersist(&self, definition: &Definition) {
        if let Some(found) = self.find_cached(definition) {
            self.session.uncache(|cached| std::ptr::eq(cached, &*found));
        }
    }

    /// As in Spark, the queries that read a lasting table are uncached with it.
    pub fn uncache_table(&self, name: &[String]) -> Result<()> {
        self.unpersist(&self.definition(name)?);
        if let Found::Stored(name, _) = self.require(name)? {
            self.session.uncache(|cached| cached.reads.tables.contains(&name));
        }
        Ok(())
    }

    /// A query that no longer analyses is not cached under any other form.
    pub fn find_cached(&self, definition: &Definition) -> Option<Arc<Cached>> {
        let lookup = |name: &Name| definition.bindings.get(name).cloned().or_else(|| self.session.lookup(name));
        self.session.cached_as(&definition.relation, lookup).or_else(|| {
            let cache = Some(self.session.shared.cache.read().clone()).filter(|cache| !cache.is_empty())?;
            let table = self.expand(definition).ok()?.0;
            cache.into_iter().find(|cached| {
                cached.schema.iter().map(|field| &field.name).eq(table.schema.iter().map(|field| &field.name))
                    && self.means_same(&table, &cached.schema, &cached.table.plan).unwrap_or(false)
            })
        })
    }

    fn means_same(&self, table: &Table, schema: &[StructField], plan: &LogicalPlan) -> Result<bool> {
        let mut meanings = self.meanings.borrow_mut();
        Ok(types(&table.schema).eq(types(schema)) && meanings.of(&table.plan)? == meanings.of(plan)?)
    }

    pub fn cached_like(&self, candidate: Candidate) -> Result<Option<Arc<Cached>>> {
        let fits = |cached: &&Arc<Cached>| {
            cached.schema.len() == candidate.columns().len()
                && types(&cached.schema).eq(candidate.columns().map(|(_, data_type)| data_type))
        };
        let fitting: Vec<_> = self.session.shared.cache.read().iter().filter(fits).cloned().collect();
        if !fitting.is_empty() {
            let mut meanings = self.meanings.borrow_mut();
            let meaning = meanings.of_candidate(candidate)?;
            for cached in fitting {
                if meanings.of(&cached.table.plan)? == meaning {
                    return Ok(Some(cached));
                }
            }
        }
        Ok(None)
    }

    /// The queries that `is_stale` picks are computed afresh, from the files as they are now.
    pub fn recache(&self, is_stale: impl Fn(&Cached) -> bool) {
        let stale = self.session.uncache(is_stale);
        self.session.state.write().files.retain(|read, _| !stale.iter().any(|old| old.reads.files.contains_key(read)));
        for cached in stale {
            // If it no longer analyses, its next query says why.
            let CachedTable { name, level, .. } = &*cached.table;
            Query::new(self.session, self.interrupt).persist(Some(name), &cached.definition, *level).ok();
        }
    }

    pub fn changed(&self, table: &QualifiedName) {
        self.recache(|cached| cached.reads.tables.contains(table));
    }

    /// After a write, DataFrames over the files that it changed are computed afresh, as in Spark.
    pub fn wrote(&self, path: &Location) {
        let has_changed = |cached: &Cached| !cached.reads.files.values().all(|table| table.is_current(&self.conf));
        self.recache(|cached| cached.reads.is_under(path) && has_changed(cached));
    }
}

/// As in `DataFrame[id, name]`.
fn frame_name(schema: &[StructField]) -> String {
    const COLUMNS: usize = 8;
    let names = schema.iter().take(COLUMNS).map(|field| &*field.name).chain((schema.len() > COLUMNS).then_some("..."));
    format!("DataFrame[{}]", Vec::from_iter(names).join(", "))
}

fn types(schema: &[StructField]) -> impl Iterator<Item = &DataType> {
    schema.iter().map(|field| &field.data_type)
}

pub(crate) fn named_level(name: &str) -> Result<StorageLevel> {
    let upper = name.trim().to_uppercase();
    let copies = |suffix, count| Some((upper.strip_suffix(suffix)?, count));
    let (kind, replication) = copies("_2", 2).or(copies("_3", 3)).unwrap_or((&upper, 1));
    let level = match kind {
        "NONE" => StorageLevel { use_disk: false, ..StorageLevel::DISK_ONLY },
        "DISK_ONLY" => StorageLevel::DISK_ONLY,
        "MEMORY_ONLY" => StorageLevel::MEMORY_ONLY,
        "MEMORY_ONLY_SER" => StorageLevel::MEMORY_ONLY_SER,
        "MEMORY_AND_DISK" => StorageLevel::MEMORY_AND_DISK,
        "MEMORY_AND_DISK_SER" | "OFF_HEAP" => StorageLevel::MEMORY_AND_DISK_SER,
        _ => {
            let message = format!("{name} is not a storage level such as MEMORY_AND_DISK.");
            return Err(SparkError::illegal_argument("INVALID_STORAGE_LEVEL", message));
        }
    };
    Ok(StorageLevel { replication, ..level })
}
