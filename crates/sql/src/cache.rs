//! Persisted DataFrames. A later query reads one wherever it contains that same DataFrame.

use std::collections::HashMap;
use std::sync::Arc;

use firesteel_physical::{CachedTable, Interrupt};
use firesteel_plan::{Relation, Result};
use firesteel_runtime::StorageLevel;
use firesteel_sources::FileTable;

use crate::Session;
use crate::catalog::{Bindings, Entry, Name, Query, Read, arrow_schema};

pub(crate) struct Cached {
    relation: Arc<Relation>,
    /// The rows stand for the relation only while its names mean the same.
    bindings: Bindings,
    pub files: HashMap<Read, Arc<FileTable>>,
    pub table: Arc<CachedTable>,
}

impl Session {
    /// Nothing is computed until a query needs it. A relation that is already persisted keeps its level.
    pub fn persist(&self, relation: &Arc<Relation>, level: StorageLevel, interrupt: &Interrupt) -> Result<()> {
        if self.storage_level(relation)?.is_none() {
            self.cache(relation, &Bindings::new(), level, interrupt)?;
        }
        Ok(())
    }

    fn cache(
        &self,
        relation: &Arc<Relation>,
        fixed: &Bindings,
        level: StorageLevel,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let query = Query::new(self, interrupt);
        let (table, bindings) = query.analyze_with(relation, fixed)?;
        let table = Arc::new(CachedTable::new(table.plan, arrow_schema(&table.schema), level));
        let cached = Cached { relation: relation.clone(), bindings, files: query.files.take(), table };
        self.shared.cache.write().push(Arc::new(cached));
        Ok(())
    }

    pub fn unpersist(&self, relation: &Arc<Relation>) -> Result<()> {
        self.uncache(|cached| cached.relation == *relation);
        Ok(())
    }

    pub fn clear_cache(&self) {
        self.uncache(|_| true);
    }

    pub fn storage_level(&self, relation: &Arc<Relation>) -> Result<Option<StorageLevel>> {
        Ok(self.find_cached(relation, |name| self.lookup(name)).map(|cached| cached.table.level))
    }

    fn uncache(&self, condition: impl Fn(&Cached) -> bool) -> Vec<Arc<Cached>> {
        let removed: Vec<_> = self.shared.cache.write().extract_if(.., |cached| condition(cached)).collect();
        removed.iter().for_each(|cached| cached.table.release());
        removed
    }

    /// Only a DataFrame can match. The same piece of SQL text may mean something else inside another query.
    pub(crate) fn find_cached(
        &self,
        relation: &Relation,
        lookup: impl Fn(&Name) -> Option<Arc<Entry>>,
    ) -> Option<Arc<Cached>> {
        relation.plan_id?;
        let candidates: Vec<_> =
            self.shared.cache.read().iter().filter(|c| *c.relation == *relation).cloned().collect();
        let unchanged = |(name, entry)| lookup(name).is_some_and(|now| Arc::ptr_eq(&now, entry));
        candidates.iter().find(|cached| cached.bindings.iter().all(unchanged)).cloned()
    }

    /// After a write, DataFrames over the files that changed are computed afresh, as in Spark.
    pub(crate) fn refresh_cache(&self, interrupt: &Interrupt) {
        let conf = self.conf();
        for stale in self.uncache(|cached| !cached.files.values().all(|table| table.is_current(&conf))) {
            self.state.write().files.retain(|read, _| !stale.files.contains_key(read));
            // If it no longer analyses, its next query says why.
            self.cache(&stale.relation, &stale.bindings, stale.table.level, interrupt).ok();
        }
    }
}
