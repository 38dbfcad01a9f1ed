//! Temporary, global and lasting views.

use std::sync::Arc;

use firesteel_analyzer::Table;
use firesteel_plan::parser::{Parameters, parse_statement};
use firesteel_plan::{
    Alteration, CreateView, Expr, Properties, Relation, RelationKind, Result, SaveMode, SparkError, SqlConf, Statement,
    StructField, StructType, ViewKind,
};

use crate::catalog::{Bindings, Definition, Entry, Name};
use crate::names::{QualifiedName, already_exists};
use crate::query::Query;
use crate::store::{StoredTable, Surroundings, View, check_name};
use crate::tables::named;

type Columns<'a> = &'a [(String, Option<String>)];

impl Query<'_> {
    pub fn surroundings(&self) -> Surroundings {
        let setting = |key: &str| Some((key.to_owned(), self.conf.get(key)?.to_owned()));
        let settings = SqlConf::KEPT.into_iter().filter_map(setting).collect();
        Surroundings { database: self.current_database(), settings }
    }

    pub fn create_view(&self, view: &CreateView) -> Result<()> {
        if view.kind == ViewKind::Lasting {
            let name = self.qualify(&view.name)?;
            return self.store_view(&name, view.mode, &view.columns, view.properties.clone(), &view.text);
        }
        let (name, mut query) =
            (Name::view(&view.name.concat(), view.kind == ViewKind::Global, &self.conf), view.query.clone());
        if !view.columns.is_empty() {
            let fields = self.view_schema(self.analyze(&query)?.0.schema, &view.columns)?.fields;
            let input =
                RelationKind::ToDf { input: query, names: fields.iter().map(|field| field.name.clone()).collect() };
            let expressions = fields.into_iter().map(|field| alias(Expr::column(&field.name), field)).collect();
            query = RelationKind::Project { input: input.build(), expressions }.build();
        }
        self.add_sql_view(name, &query, view.mode == SaveMode::Overwrite)
    }

    /// Its names mean what they do at each use.
    pub fn add_sql_view(&self, name: Name, relation: &Arc<Relation>, replace: bool) -> Result<()> {
        let mut bindings = self.analyze(relation)?.1;
        // The DataFrames of `spark.sql("... {df}")` have no names by which to find them later.
        bindings.retain(|name, _| matches!(name, Name::Registered(_)));
        let (relation, surroundings) = (relation.clone(), self.surroundings());
        let view =
            Arc::new(Entry::View(Definition { relation: relation.clone(), bindings, is_sealed: false, surroundings }));
        if replace {
            self.analyze_with(&relation, &Bindings::from([(name.clone(), view.clone())]))?;
        }
        self.add_view(name, view, replace)
    }

    /// A view that keeps the meaning that its names have now.
    pub fn bind(&self, relation: &Arc<Relation>) -> Result<Definition> {
        Ok(Definition { bindings: self.analyze(relation)?.1, is_sealed: true, ..self.unbound(relation) })
    }

    pub fn unbound(&self, relation: &Arc<Relation>) -> Definition {
        let surroundings = Surroundings { database: self.current_database(), settings: Properties::new() };
        Definition { relation: relation.clone(), bindings: Bindings::new(), is_sealed: false, surroundings }
    }

    pub fn add_view(&self, name: Name, view: Arc<Entry>, replace: bool) -> Result<()> {
        if !replace && self.session.lookup(&name).is_some() {
            let message = format!(
                "The temporary view `{}` exists already. Drop it, replace it or choose another name.",
                name.text()
            );
            return Err(SparkError::analysis("TEMP_TABLE_OR_VIEW_ALREADY_EXISTS", message));
        }
        let replaced = self.session.with_names(&name, |names| names.insert(name.clone(), view.clone()));
        if let (Some(Entry::View(old)), Entry::View(new)) = (replaced.as_deref(), &*view)
            && old.relation != new.relation
        {
            self.session.uncache(|cached| Arc::ptr_eq(&cached.definition.relation, &old.relation));
        }
        Ok(())
    }

    /// As in Spark, what the view showed is no longer cached.
    pub fn drop_view(&self, name: &Name) -> bool {
        let Some(view) = self.session.with_names(name, |names| names.remove(name)) else { return false };
        if let Entry::View(definition) = &*view {
            self.unpersist(definition);
        }
        true
    }

    pub fn alter_temporary_view(&self, name: Name, view: Arc<Entry>, change: &Alteration) -> Result<()> {
        match change {
            Alteration::Query { query, .. } => self.add_sql_view(name, query, true),
            Alteration::Rename(to) if let Some(last) = to.last() => {
                self.add_view(Name::view(last, matches!(name, Name::GlobalView(_)), &self.conf), view, false)?;
                self.session.with_names(&name, |names| names.remove(&name));
                Ok(())
            }
            _ => {
                let message =
                    format!("`{}` is a temporary view, which can only get another name or query.", name.text());
                Err(SparkError::analysis("EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE", message))
            }
        }
    }

    pub fn store_view(
        &self,
        name: &QualifiedName,
        mode: SaveMode,
        columns: Columns,
        properties: Properties,
        text: &str,
    ) -> Result<()> {
        check_name(&name.name)?;
        self.database(&name.database)?;
        let (Table { schema, .. }, bindings, _) = self.analyze(&parse_query(text, &self.surroundings())?)?;
        self.check_lasting(name, &bindings)?;
        if mode == SaveMode::Overwrite && self.reads.borrow().tables.contains(name) {
            return Err(recursive(&name.to_string()));
        }
        let own = schema.iter().map(|field| field.name.clone()).collect();
        let view = Some(View { text: text.to_owned(), columns: own, surroundings: self.surroundings() });
        let (schema, created) = (self.view_schema(schema, columns)?, chrono::Utc::now().timestamp());
        let lock = self.store()?.lock()?;
        self.database(&name.database)?;
        match (self.store()?.get::<StoredTable>(name)?, mode) {
            (Some(_), SaveMode::Ignore) => return Ok(()),
            (Some(_), SaveMode::ErrorIfExists) => return Err(already_exists(name)),
            (Some(StoredTable { view: None, .. }), _) => {
                let message = format!("{name} is a table, which a view cannot replace. Drop it first.");
                return Err(SparkError::analysis("EXPECT_VIEW_NOT_TABLE.NO_ALTERNATIVE", message));
            }
            _ => lock.put(name, &StoredTable { schema, properties, created, view, ..StoredTable::default() })?,
        }
        drop(lock);
        self.session.uncache(|cached| cached.definition.relation == named(&[name.database.clone(), name.name.clone()]));
        self.changed(name);
        Ok(())
    }

    pub fn check_lasting(&self, name: &QualifiedName, used: &Bindings) -> Result<()> {
        let function = self.reads.borrow().temporary_function.clone();
        used.keys().next().map(|name| name.text().to_owned()).or(function).map_or(Ok(()), |temporary| {
            let message = format!("{name} would outlast `{temporary}`, which is temporary. Make both alike.");
            Err(SparkError::analysis("INVALID_TEMP_OBJ_REFERENCE", message))
        })
    }

    fn view_schema(&self, mut fields: Vec<StructField>, columns: Columns) -> Result<StructType> {
        if !columns.is_empty() && columns.len() != fields.len() {
            let kind = if fields.len() > columns.len() { "TOO_MANY" } else { "NOT_ENOUGH" };
            let message = format!("The view names {} columns, and its query has {}.", columns.len(), fields.len());
            return Err(SparkError::analysis(
                format!("CREATE_VIEW_COLUMN_ARITY_MISMATCH.{kind}_DATA_COLUMNS"),
                message,
            ));
        }
        for (field, (name, comment)) in fields.iter_mut().zip(columns) {
            field.name = name.clone();
            field.set_note(StructField::COMMENT, comment.clone().or(field.note(StructField::COMMENT)));
        }
        self.check_distinct(fields.iter().map(|field| &field.name))?;
        Ok(StructType::new(fields))
    }

    /// A view keeps its columns and their types, whatever becomes of the tables beneath it.
    pub fn read_view(&self, name: &QualifiedName, view: &View, schema: &StructType) -> Result<Table> {
        let (relation, surroundings) = (parse_query(&view.text, &view.surroundings)?, view.surroundings.clone());
        let mut rows =
            self.expand(&Definition { relation, bindings: Bindings::new(), is_sealed: true, surroundings })?.0;
        let mut expressions = vec![];
        for (index, (column, field)) in view.columns.iter().zip(&schema.fields).enumerate() {
            let at = self.position(&rows.schema, column).ok_or_else(|| {
                let message = format!("The query of {name} no longer has a column `{column}`. Create the view again.");
                SparkError::analysis("INCOMPATIBLE_VIEW_SCHEMA_CHANGE", message)
            })?;
            // The next column of the same name is then the first.
            rows.schema[at].name = format!("\0{index}");
            expressions.push(alias(crate::insert::cast(Expr::column(&rows.schema[at].name), field), field.clone()));
        }
        self.over(rows, |input| RelationKind::Project { input, expressions })
    }
}

fn alias(value: Expr, StructField { name, metadata, .. }: StructField) -> Expr {
    Expr::Alias { expr: Box::new(value), name: vec![name], metadata }
}

fn parse_query(text: &str, surroundings: &Surroundings) -> Result<Arc<Relation>> {
    let conf = SqlConf::of(surroundings.settings.iter().map(|(key, value)| (key.as_str(), value.as_str())))?;
    match parse_statement(text, &Parameters::under(&conf))? {
        Statement::Query(query) => Ok(query),
        Statement::Command(_) => Err(SparkError::analysis("INVALID_VIEW_TEXT", "A view's text is not a query.")),
    }
}

pub(crate) fn recursive(name: &str) -> SparkError {
    let message = format!("The view `{name}` would be defined in terms of itself. Give the new view another name.");
    SparkError::analysis("RECURSIVE_VIEW", message)
}
