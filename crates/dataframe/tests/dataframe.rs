//! The DataFrame API, as a user calls it.
//!
//! An executor is this binary, started with the argument `executor`, so exactly one test has that word in its name.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;

use firesteel_dataframe::functions::*;
use firesteel_dataframe::{DataFrame, ExplainMode, JoinKind, SaveMode, SparkSession, Window, condition};
use firesteel_rdd::{SparkConf, SparkContext};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Channel {
    Shop,
    Web,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sale {
    id: u64,
    city: String,
    amount: Option<f64>,
    channel: Channel,
    items: Vec<(String, i32)>,
    tags: BTreeMap<String, bool>,
}

fn sale(id: u64) -> Sale {
    Sale {
        id,
        city: ["Oslo", "Lima", "Zürich"][id as usize % 3].to_owned(),
        amount: (id != 4).then_some(id as f64 * 1.5),
        channel: if id.is_multiple_of(2) { Channel::Shop } else { Channel::Web },
        items: (0..id % 3).map(|n| (format!("item {n}"), n as i32)).collect(),
        tags: [("new".to_owned(), id > 2)].into(),
    }
}

fn session(conf: SparkConf) -> SparkSession {
    SparkSession::new(&SparkContext::new(conf).unwrap()).unwrap()
}

fn local() -> SparkSession {
    session(SparkConf::new().set_master("local[2]"))
}

fn sales(spark: &SparkSession, count: u64) -> DataFrame {
    spark.create_data_frame(&spark.spark_context().parallelize(0..count, 3).map(sale)).unwrap()
}

#[test]
fn records_become_rows_and_back_on_executors() {
    for master in ["local-cluster[2,1,512]", "local[2]"] {
        let spark = session(SparkConf::new().set_master(master));
        let frame = sales(&spark, 20_000);
        assert_eq!(
            frame.schema().unwrap().to_ddl().to_lowercase(),
            "id bigint not null,city string not null,amount double,channel string not null,\
             items array<struct<`0`: string not null, `1`: int not null>> not null,tags map<string, boolean> not null"
        );
        let back = frame.order_by([col("id").desc()]).rdd::<Sale>().unwrap().collect().unwrap();
        assert!(back.into_iter().eq((0..20_000).rev().map(sale)));

        let counts = frame.group_by(["city"]).count().rdd::<(String, u64)>().unwrap().map_values(|n| n + 1);
        let counts = spark.create_data_frame(&counts).unwrap().order_by(["_1"]).select(["_2"]);
        assert_eq!(counts.collect::<i64>().unwrap(), [6668, 6668, 6667]);
    }
}

#[test]
fn transformations_mean_what_their_sql_does() {
    let spark = local();
    let frame = sales(&spark, 9);
    frame.create_or_replace_temp_view("sales").unwrap();
    let (other, by_city) = (spark.range(2..6), Window::new().partition_by(["city"]).order_by(["id"]));
    let size = when(col("id").lt(2), "small").when(col("id").between(2, 5), "medium").otherwise(None::<&str>);
    let pairs = [
        (
            frame.filter(col("city").ne("Oslo") & !col("amount").is_null()).select([-col("id") * 2 % 5, upper("city")]),
            "SELECT -id * 2 % 5, upper(city) FROM sales WHERE city <> 'Oslo' AND amount IS NOT NULL",
        ),
        (
            frame.rollup(["city"]).agg([sum("amount"), count_distinct(["channel"]), count("*")]),
            "SELECT city, sum(amount), count(DISTINCT channel), count(*) FROM sales GROUP BY ROLLUP(city)",
        ),
        (
            frame.group_by(["city"]).pivot("channel", ["Web", "Shop"]).agg([max("id")]),
            "FROM (SELECT city, channel, id FROM sales) PIVOT (max(id) FOR channel IN ('Web', 'Shop')) SELECT *",
        ),
        (
            frame.select([sum("id").over(&by_city.clone().rows_between(-1..1)), lag("id", 1).over(&by_city)]),
            "SELECT sum(id) OVER (PARTITION BY city ORDER BY id ROWS 1 PRECEDING), \
             lag(id) OVER (PARTITION BY city ORDER BY id) FROM sales",
        ),
        (
            frame.join(&other, frame.col("id").eq(other.col("id") * 2), JoinKind::RightOuter).select([frame.col("id")]),
            "SELECT s.id FROM sales s RIGHT JOIN range(2, 6) r ON s.id = r.id * 2",
        ),
        (
            frame.filter(col("id").is_in_query(&other) | col("id").eq(frame.agg([max("id")]).scalar())).select([size]),
            "SELECT CASE WHEN id < 2 THEN 'small' WHEN id <= 5 THEN 'medium' END FROM sales WHERE id IN (2, 3, 4, 5, 8)",
        ),
        (
            frame.select([explode(transform("items", lambda(["item"], col("item").get("1") + col("id"))))]),
            "SELECT explode(transform(items, item -> item.`1` + id)) FROM sales",
        ),
        (
            frame.fill_na(-1.0, ["amount"]).select([col("amount").cast("int")]).union(&other).except_all(&other),
            "SELECT CAST(int(nvl(amount, -1)) AS BIGINT) FROM sales",
        ),
    ];
    for (frame, sql) in pairs {
        let rows = |frame: DataFrame| {
            let names = (0..frame.columns().unwrap().len()).map(|n| format!("c{n}")).collect::<Vec<_>>();
            frame.to_df(&names).order_by(names.iter().map(|name| col(name))).show_string(100, 0).unwrap()
        };
        assert_eq!(rows(frame), rows(spark.sql(sql).unwrap()), "{sql}");
    }
}

#[test]
fn files_and_tables_outlast_the_session() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_string_lossy().into_owned();
    let open = || session(SparkConf::new().set_master("local[2]").set("spark.sql.warehouse.dir", path("warehouse")));
    let spark = open();
    let days = spark.spark_context().parallelize([("2024-02-29".to_owned(), 1.25), ("2024-03-01".to_owned(), 2.5)], 2);
    let days = spark.create_data_frame_with_schema(&days, "day date, amount decimal(9, 2)").unwrap();
    days.write().option("header", true).csv(&path("csv")).unwrap();
    assert_eq!(condition(&days.write().csv(&path("csv")).unwrap_err()), "PATH_ALREADY_EXISTS");
    let read = spark.read().option("HEADER", true).schema("day date, amount double").csv(&path("csv")).unwrap();
    read.write().mode(SaveMode::Overwrite).partition_by(["day"]).save_as_table("days").unwrap();

    let query = "SELECT date_add(day, 1), amount FROM days WHERE amount < :most";
    let later = open().sql_with(query, [("most", lit(2))]).unwrap();
    assert_eq!(later.collect::<(String, f64)>().unwrap(), [("2024-03-01".to_owned(), 1.25)]);
}

#[test]
fn a_cached_frame_is_computed_once() {
    let spark = local();
    let context = spark.spark_context();
    let calls = context.accumulator(0u64);
    let numbers = context.parallelize(0..10i64, 2).map(firesteel_rdd::capture!([calls], |n| {
        calls.add(1);
        n
    }));
    let frame = spark.create_data_frame(&numbers).unwrap().cache().unwrap();
    assert_eq!((frame.count().unwrap(), frame.agg([sum("value")]).first().unwrap()), (10, Some(45)));
    assert_eq!(calls.value().unwrap(), 10);
    assert!(frame.explain(ExplainMode::Simple).unwrap().contains("InMemory"));
}

#[test]
fn mistakes_are_errors_of_the_action() {
    let spark = local();
    let frame = sales(&spark, 9);
    let failure = |frame: DataFrame| condition(&frame.collect::<f64>().unwrap_err());
    assert_eq!(failure(frame.select(["amont"])), "UNRESOLVED_COLUMN.WITH_SUGGESTION");
    assert_eq!(failure(frame.select([expr("1 +")]).limit(1)), "PARSE_SYNTAX_ERROR");
    assert_eq!(failure(frame.select([col("id") / 0])), "DIVIDE_BY_ZERO");
    assert_eq!(failure(frame.select(["amount"])), "UNSUPPORTED_DESERIALIZER.DATA_TYPE_MISMATCH");
    assert_eq!(failure(frame.clone()), "UNSUPPORTED_DESERIALIZER.FIELD_NUMBER_MISMATCH");
    assert_eq!(failure(frame.select([(0..100_000).fold(lit(0), |sum, n| sum + n)])), "PLAN_TOO_DEEP");

    let huge = spark.create_data_frame(&spark.spark_context().parallelize([u64::MAX], 1)).unwrap();
    assert_eq!(failure(huge), "UNSUPPORTED_DESERIALIZER.DATA_TYPE_MISMATCH");
}

#[test]
fn long_expressions_and_chains_work() {
    let start = local().range(1..2);
    assert_eq!(start.select([(1..1000).fold(col("id"), |sum, _| sum + col("id"))]).first().unwrap(), Some(1000));
    let chain = (0..3000).fold(start, |frame, _| frame.with_column("id", col("id") + 1));
    assert_eq!(chain.first().unwrap(), Some(3001));
}

#[test]
fn text_is_never_read_against_the_settings() {
    let spark = local();
    spark.set_conf("spark.sql.timestampType", "TIMESTAMP_NTZ").unwrap();
    let ids = spark.range(0..1);
    let schema = ids.select_expr(["CAST('2020-01-01' AS TIMESTAMP) AS t"]).schema().unwrap();
    assert_eq!(schema.to_string(), "struct<t:timestamp_ntz>");
    assert!(ids.select([expr("id + 1"), col("id").cast("string")]).schema().is_ok());
    let error = ids.select([lit("2020-01-01").cast("timestamp")]).schema().unwrap_err();
    assert!(error.to_string().contains("select_expr"), "{error}");
}

#[test]
fn call_sites_name_the_action() {
    let (spark, folder) = (local(), tempfile::tempdir().unwrap());
    let (sc, path) = (spark.spark_context(), format!("{}/out", folder.path().display()));
    let last_stage = || sc.stage(sc.jobs().pop().unwrap().stages.pop().unwrap()).unwrap().name;
    let ((), line) = (spark.range(0..9).write().json(&path).unwrap(), line!());
    assert_eq!(last_stage(), format!("json at {}:{line}", file!()));
    let (frame, line) = (spark.read().json(&path).unwrap(), line!());
    assert_eq!(last_stage(), format!("json at {}:{line}", file!()));
    let (count, line) = (frame.count().unwrap(), line!());
    assert_eq!((count, last_stage()), (9, format!("count at {}:{line}", file!())));
}
