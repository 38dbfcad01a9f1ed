//! Unresolved relations.
//!
//! A SQL query block becomes, from the inside out: its `FROM` (or `OneRow`), `LateralView`, `Filter`, `Project` or
//! `Aggregate`, `Having`, `Qualify`, `Deduplicate`, `Sort` or `Repartition`, `Offset`, `Limit`, `With`.

use std::any::Any;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::{Expr, Function, Literal, Origin, SortOrder, SqlConf, Stat, StructType};

/// A reader's or writer's options. Keys are in lower case.
pub type Options = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    /// The DataFrame that this is, for `df.column` to refer to. A DataFrame used twice has the same id twice.
    pub plan_id: Option<i64>,
    pub kind: RelationKind,
    pub snapshot: Option<Snapshot>,
}

/// Those registered in a session, by their names in lower case.
pub type PythonFunctions = Arc<BTreeMap<String, Arc<crate::PythonUdf>>>;

/// Spark analyses a DataFrame once, as it is built. With this, each action's analysis finds the same meaning.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// The values of [`SqlConf::KEPT`].
    pub settings: [String; SqlConf::KEPT.len()],
    /// For the random functions that were given none.
    pub seed: u64,
    pub functions: PythonFunctions,
    pub memo: Memo,
}

/// What the first analysis of a DataFrame found by running a job, such as a pivot's values. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Memo(Arc<OnceLock<Box<dyn Any + Send + Sync>>>);

impl Memo {
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.get()?.downcast_ref()
    }

    pub fn set<T: Any + Send + Sync>(&self, value: T) {
        self.0.get_or_init(|| Box::new(value));
    }
}

impl PartialEq for Memo {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Snapshot {
    pub fn take(conf: &SqlConf, functions: PythonFunctions) -> Self {
        let settings = SqlConf::KEPT.map(|key| conf.get(key).unwrap_or_default().to_owned());
        Self { settings, seed: RandomState::new().hash_one(()), functions, memo: Memo::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum RelationKind {
    /// The input of a `SELECT` with no `FROM`.
    OneRow,
    /// A common table expression, view or table.
    Table {
        name: Vec<String>,
        origin: Origin,
    },
    DataSource(DataSource),
    /// Rows from the client, as Arrow IPC streams (perhaps none). `schema`, if given, overrides their names and types.
    Local {
        data: Vec<Bytes>,
        schema: Option<StructType>,
    },
    /// A relation that the session holds under this id, such as the rows of an RDD.
    Registered {
        id: String,
    },
    Range {
        start: i64,
        end: i64,
        step: i64,
        partitions: Option<usize>,
    },
    /// `VALUES`, with columns `col1`, `col2` and so on.
    Values {
        rows: Vec<Vec<Expr>>,
    },
    /// `range(10)`, `explode(...)` and the like, in `FROM`.
    TableFunction(Function),
    PythonTableFunction {
        udf: Arc<crate::PythonUdf>,
        arguments: Vec<Expr>,
    },
    PythonMap(crate::PythonMap),

    Project {
        input: Arc<Relation>,
        expressions: Vec<Expr>,
    },
    Filter {
        input: Arc<Relation>,
        condition: Expr,
    },
    /// `output` is the whole select list: for a DataFrame, the grouping columns and then the aggregates.
    Aggregate {
        input: Arc<Relation>,
        grouping: Grouping,
        output: Vec<Expr>,
    },
    /// `input` is an `Aggregate`.
    Having {
        input: Arc<Relation>,
        condition: Expr,
    },
    Qualify {
        input: Arc<Relation>,
        condition: Expr,
    },
    Join(Join),
    SetOperation(SetOperation),
    /// The columns of two selections from one relation.
    Zip {
        left: Arc<Relation>,
        right: Arc<Relation>,
    },
    /// `ORDER BY ALL` is one key, the attribute `all`. A sort that is not `global` orders each partition.
    Sort {
        input: Arc<Relation>,
        order: Vec<SortOrder>,
        global: bool,
    },
    Limit {
        input: Arc<Relation>,
        limit: Expr,
    },
    Offset {
        input: Arc<Relation>,
        offset: Expr,
    },
    Tail {
        input: Arc<Relation>,
        limit: Expr,
    },
    /// `DISTINCT` if there are no `columns`, else `dropDuplicates(columns)`.
    Deduplicate {
        input: Arc<Relation>,
        columns: Option<Vec<String>>,
    },
    Sample {
        input: Arc<Relation>,
        lower: f64,
        upper: f64,
        with_replacement: bool,
        seed: Option<i64>,
    },
    /// `coalesce` if not `shuffle`. Round robin with no `expressions`, by range if they are `Expr::SortOrder`.
    Repartition {
        input: Arc<Relation>,
        partitions: Option<usize>,
        expressions: Vec<Expr>,
        shuffle: bool,
    },
    Hint {
        input: Arc<Relation>,
        name: String,
        parameters: Vec<Expr>,
    },
    /// `t(a, b)` is an `Alias` of a `ToDf`.
    Alias {
        input: Arc<Relation>,
        alias: String,
    },
    /// Each definition sees those before it.
    With {
        input: Arc<Relation>,
        definitions: Vec<(String, Arc<Relation>)>,
    },
    /// A definition of `WITH RECURSIVE`, which also sees itself.
    Recursive(Recursive),
    Pipe {
        input: Arc<Relation>,
        operator: PipeOperator,
    },
    LateralView {
        input: Arc<Relation>,
        generator: Function,
        outer: bool,
        alias: Option<String>,
        columns: Vec<String>,
    },
    Pivot(Pivot),
    Unpivot(Unpivot),

    ToDf {
        input: Arc<Relation>,
        names: Vec<String>,
    },
    ToSchema {
        input: Arc<Relation>,
        schema: StructType,
    },
    /// Each of `columns` is an `Expr::Alias` with one name.
    WithColumns {
        input: Arc<Relation>,
        columns: Vec<Expr>,
    },
    WithColumnsRenamed {
        input: Arc<Relation>,
        renames: Vec<(String, String)>,
    },
    Drop {
        input: Arc<Relation>,
        columns: Vec<Expr>,
        names: Vec<String>,
    },
    /// Every column, if `columns` is empty.
    Describe {
        input: Arc<Relation>,
        columns: Vec<String>,
    },
    Stat {
        input: Arc<Relation>,
        stat: Stat,
    },
    /// One value for all `columns` (every column, if there are none), or one for each.
    FillNa {
        input: Arc<Relation>,
        columns: Vec<String>,
        values: Vec<Literal>,
    },
    DropNa {
        input: Arc<Relation>,
        columns: Vec<String>,
        min_non_nulls: Option<usize>,
    },
    Replace {
        input: Arc<Relation>,
        columns: Vec<String>,
        replacements: Vec<(Literal, Literal)>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataSource {
    /// `spark.sql.sources.default` if absent.
    pub format: Option<String>,
    pub paths: Vec<String>,
    /// Read in place of files.
    pub strings: Option<Strings>,
    /// For JDBC, the condition of each partition.
    pub predicates: Vec<String>,
    pub options: Options,
    pub schema: Option<StructType>,
}

/// A relation of one string column, each row of which is a record to parse.
#[derive(Clone, Debug)]
pub struct Strings(pub Arc<Relation>);

impl PartialEq for Strings {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Strings {}

impl std::hash::Hash for Strings {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.plan_id.hash(state);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grouping {
    /// An integer literal here, as among sort keys, is a position in the select list.
    By(Vec<Expr>),
    /// `GROUP BY ALL`
    All,
    /// `ROLLUP`, `CUBE` and `GROUPING SETS`, expanded. Each set holds indexes into `keys`.
    Sets { keys: Vec<Expr>, sets: Vec<Vec<usize>> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub left: Arc<Relation>,
    pub right: Arc<Relation>,
    pub kind: JoinKind,
    pub criteria: JoinCriteria,
    /// Whether `right` may refer to the columns of `left`.
    pub lateral: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Cross,
    LeftOuter,
    RightOuter,
    FullOuter,
    LeftSemi,
    LeftAnti,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JoinCriteria {
    None,
    On(Expr),
    Using(Vec<String>),
    Natural,
    /// For each row on the left, the first `count` rows on the right in this order.
    Nearest {
        ranking: Box<SortOrder>,
        count: u64,
    },
}

impl JoinCriteria {
    /// `NEAREST count BY DISTANCE ranking`, or `BY SIMILARITY` if the order is not `ascending`.
    pub fn nearest(kind: JoinKind, ranking: Expr, ascending: bool, count: i64) -> crate::Result<Self> {
        let (condition, message) = match (kind, count) {
            (JoinKind::Inner | JoinKind::LeftOuter, 1..=100_000) => {
                let ranking = Box::new(SortOrder { expr: ranking, ascending, nulls_first: false });
                return Ok(Self::Nearest { ranking, count: count as u64 });
            }
            (_, 1..=100_000) => ("UNSUPPORTED_JOIN_TYPE", "A nearest-by join must be an inner or a left outer one."),
            _ => ("NUM_RESULTS_OUT_OF_RANGE", "A nearest-by join finds from 1 to 100000 rows for each row."),
        };
        Err(crate::SparkError::analysis(format!("NEAREST_BY_JOIN.{condition}"), message))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Recursive {
    pub name: String,
    pub columns: Option<Vec<String>>,
    pub query: Arc<Relation>,
    pub max_level: Option<i64>,
}

/// Most operators after `|>` are an ordinary relation over a `Boundary`.
#[derive(Clone, Debug, PartialEq)]
pub enum PipeOperator {
    /// Hides all of its input but the result.
    Boundary,
    Extend(Vec<Expr>),
    Set(String, Expr),
    Aggregate {
        keys: Vec<Expr>,
        aggregates: Vec<Expr>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct SetOperation {
    pub left: Arc<Relation>,
    pub right: Arc<Relation>,
    pub operator: SetOperator,
    pub all: bool,
    pub by_name: bool,
    pub allow_missing_columns: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pivot {
    pub input: Arc<Relation>,
    /// If absent, as in SQL, every column that the pivot does not mention.
    pub group_by: Option<Vec<Expr>>,
    /// A `struct` call if there are several columns.
    pub column: Expr,
    /// Constants, perhaps aliased. If there are none, the column's distinct values in order.
    pub values: Vec<Expr>,
    pub aggregates: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unpivot {
    pub input: Arc<Relation>,
    /// If absent, every column that is not among `values`.
    pub ids: Option<Vec<Expr>>,
    /// For each output row, its columns (one for each of `value_names`) and its label. If absent, all but `ids`.
    pub values: Option<Vec<(Vec<Expr>, Option<String>)>>,
    pub variable_name: String,
    pub value_names: Vec<String>,
    pub include_nulls: bool,
}

pub fn partition_count(count: i64) -> crate::Result<usize> {
    let message = || format!("The number of partitions must be positive, not {count}.");
    usize::try_from(count)
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| crate::SparkError::illegal_argument("", message()))
}

impl RelationKind {
    /// This as a relation that is no DataFrame's.
    pub fn build(self) -> Arc<Relation> {
        Arc::new(Relation { plan_id: None, kind: self, snapshot: None })
    }
}

impl Grouping {
    /// The most grouping sets that one aggregate may have, as in Spark.
    pub const MAX_SETS: usize = 4096;

    /// Numbers the distinct keys of `sets`, after those of `keys`.
    pub fn sets(mut keys: Vec<Expr>, sets: Vec<Vec<Expr>>) -> Self {
        let mut index = |key: Expr| {
            keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                keys.push(key);
                keys.len() - 1
            })
        };
        let sets = sets.into_iter().map(|set| set.into_iter().map(&mut index).collect()).collect();
        Self::Sets { keys, sets }
    }

    /// The sets of `ROLLUP`, each of whose items may have several keys.
    pub fn rollup(items: &[Vec<Expr>]) -> crate::Result<Vec<Vec<Expr>>> {
        Self::check_count(items.len() + 1)?;
        Ok((0..=items.len()).rev().map(|length| items[..length].concat()).collect())
    }

    /// The sets of `CUBE`.
    pub fn cube(items: &[Vec<Expr>]) -> crate::Result<Vec<Vec<Expr>>> {
        items.iter().try_fold(vec![vec![]], |sets, item| Self::product(&sets, &[item.clone(), vec![]]))
    }

    /// Every set of `left` joined with every set of `right`.
    pub fn product(left: &[Vec<Expr>], right: &[Vec<Expr>]) -> crate::Result<Vec<Vec<Expr>>> {
        Self::check_count(left.len() * right.len())?;
        Ok(left.iter().flat_map(|a| right.iter().map(move |b| [a.as_slice(), b].concat())).collect())
    }

    fn check_count(sets: usize) -> crate::Result<()> {
        if sets > Self::MAX_SETS {
            let message = format!("An aggregate may have at most {} grouping sets.", Self::MAX_SETS);
            return Err(crate::SparkError::analysis("GROUPING_SIZE_LIMIT_EXCEEDED", message));
        }
        Ok(())
    }
}
