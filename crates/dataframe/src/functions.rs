//! The commonest of Spark's functions. [`call_function`] and [`expr`] reach all the others.

use firesteel_plan::{Expr, Function};

use crate::{Column, Operand};

/// A column such as `name`, `t.name`, `address.city` or `*`. Put a name that has dots in backquotes.
pub fn col(name: &str) -> Column {
    Column::named(name, None)
}

pub fn lit(value: impl Operand) -> Column {
    value.into_column()
}

/// An expression in SQL.
pub fn expr(sql: &str) -> Column {
    Column::new(|inputs| inputs.parse(sql, |parameters, sql| parameters.expression(sql)))
}

/// Any function that SQL knows by this name.
pub fn call_function(name: &str, arguments: impl IntoIterator<Item: Into<Column>>) -> Column {
    Column::new(|inputs| Ok(Expr::call(name, inputs.columns(arguments)?)))
}

/// The first branch of a `CASE`, which [`Column::when`] and [`Column::otherwise`] continue.
pub fn when(condition: Column, value: impl Operand) -> Column {
    call_function("when", [condition, lit(value)])
}

pub fn count_distinct(columns: impl IntoIterator<Item: Into<Column>>) -> Column {
    Column::new(|inputs| {
        let arguments = inputs.columns(columns)?;
        Ok(Expr::Function(Function { name: "count".into(), arguments, distinct: true, ..Function::default() }))
    })
}

/// The argument of `transform`, `filter` and the like: `lambda(["x"], col("x") + 1)`.
pub fn lambda<const N: usize>(parameters: [&str; N], body: Column) -> Column {
    body.map(|body, _| Ok(Expr::Lambda { parameters: parameters.map(String::from).into(), body: body.into() }))
}

/// `name(columns; values)` declares a function whose strings name columns before the `;` and are values after it.
macro_rules! functions {
    ($($name:ident($($column:ident),* $(; $($value:ident),*)?))*) => {$(
        #[doc = concat!("SQL's `", stringify!($name), "`.")]
        pub fn $name($($column: impl Into<Column>,)* $($($value: impl Operand),*)?) -> Column {
            call_function(stringify!($name), Vec::<Column>::from([$($column.into(),)* $($(lit($value)),*)?]))
        }
    )*};
}

functions! {
    count(column) count_if(condition) sum(column) avg(column) min(column) max(column) first(column) last(column)
    min_by(column, order) max_by(column, order) stddev(column) variance(column) median(column) corr(a, b)
    percentile(column; fraction) approx_count_distinct(column) collect_list(column) collect_set(column) grouping(key)

    row_number() rank() dense_rank() percent_rank() cume_dist() ntile(; buckets) lag(column; rows) lead(column; rows)

    abs(number) round(number; places) floor(number) ceil(number) sqrt(number) exp(number) ln(number)
    pow(number; exponent) rand(; seed) isnan(number)

    upper(text) lower(text) trim(text) length(text) substring(text; start, length) split(text; pattern)
    lpad(text; length, padding) rpad(text; length, padding) replace(text; old, new) md5(bytes) sha2(bytes; bits)
    regexp_extract(text; pattern, group) regexp_replace(text; pattern, replacement)

    current_date() current_timestamp() year(date) month(date) day(date) hour(time) date_add(date; days)
    datediff(end, start) date_format(time; pattern) to_date(text; pattern) to_timestamp(text; pattern)

    size(collection) explode(collection) explode_outer(collection) element_at(collection; key) sort_array(array)
    array_contains(array; value) transform(array, lambda) filter(array, lambda) map_keys(map) map_values(map)
    to_json(value) from_json(text; schema) get_json_object(text; path)

    monotonically_increasing_id() spark_partition_id()
}

macro_rules! variadic_functions {
    ($($name:ident $sql:literal),*) => {$(
        #[doc = concat!("SQL's `", $sql, "`.")]
        pub fn $name(columns: impl IntoIterator<Item: Into<Column>>) -> Column {
            call_function($sql, columns)
        }
    )*};
}

variadic_functions!(coalesce "coalesce", concat "concat", least "least", greatest "greatest", hash "hash");
variadic_functions!(array "array", create_map "map", create_struct "struct");
