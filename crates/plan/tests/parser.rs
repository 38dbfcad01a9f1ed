use firesteel_plan::parser::*;
use firesteel_plan::*;

fn statement(sql: &str) -> Result<Statement> {
    parse_statement(sql, &Parameters::default())
}

fn condition(sql: &str) -> String {
    statement(sql).err().map_or("no error".into(), |error| error.condition)
}

#[test]
fn shorthands_equal_their_long_forms() {
    for (short, long) in [
        ("a OR b AND NOT c = 1 IS NULL", "a OR (b AND (NOT ((c = 1) IS NULL)))"),
        ("a | b ^ c & d << 1 + 2 * -e", "a | (b ^ (c & (d << (1 + (2 * (-e))))))"),
        ("a - 1 -2 || b", "concat((a - 1) - 2, b)"),
        ("a <> b", "NOT a = b"),
        ("a IS DISTINCT FROM b", "NOT a <=> b"),
        ("a NOT BETWEEN 1 AND 2 AND b", "(NOT between(a, 1, 2)) AND b"),
        ("a NOT LIKE ALL (x, 'y')", "a NOT LIKE x AND a NOT LIKE 'y'"),
        ("CASE a WHEN 1 THEN 2 ELSE 3 END", "CASE WHEN a = 1 THEN 2 ELSE 3 END"),
        ("a::map<int,array<int>>", "CAST(a AS MAP<INTEGER, ARRAY<INT> >)"),
        ("trim(LEADING 'x' FROM s)", "ltrim('x', s)"),
        ("substring(s FROM 1 FOR 2)", "substring(s, 1, 2)"),
        ("position('x' IN s)", "locate('x', s)"),
        ("extract(year FROM d)", "extract('year', d)"),
        ("datediff(DAY, a, b)", "timestampdiff('DAY', a, b)"),
        ("sum(a) OVER (ROWS 1 PRECEDING)", "sum(a) OVER (ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)"),
        ("INTERVAL '-1 02:03' DAY TO MINUTE", "INTERVAL -1 DAY -123 MINUTES"),
        ("INTERVAL '1 week 1.5 seconds'", "INTERVAL 7 DAYS 1500 MILLISECONDS"),
        (r"'\u0041\101\%\q' r'\d' /* a /* b */ */ 'it''s'", r#""AA\\%q\\dit's""#),
        (r"'\uD83D\uDE00'", "'😀'"),
        ("IDENTIFIER('t.a') limit, 1", "t.a AS `limit`, 1"),
    ] {
        let [short, long] = [short, long].map(|text| format!("SELECT {text}"));
        assert_eq!(statement(&short).unwrap(), statement(&long).unwrap(), "{short}");
    }
    for (short, long) in [
        ("SELECT 1 UNION SELECT 2 INTERSECT SELECT 3", "(SELECT 1) UNION ((SELECT 2) INTERSECT (SELECT 3))"),
        ("SELECT f() OVER v FROM t WINDOW w AS (ORDER BY a), v AS w", "SELECT f() OVER (ORDER BY a) FROM t"),
        ("SELECT 1 GROUP BY a, ROLLUP (b, c)", "SELECT 1 GROUP BY GROUPING SETS ((a, b, c), (a, b), a)"),
        ("SELECT 1 GROUP BY a, b WITH CUBE", "SELECT 1 GROUP BY GROUPING SETS ((a, b), a, b, ())"),
        (
            "FROM t |> JOIN u ON a |> WHERE b |> EXTEND 1 c |> LIMIT 2",
            "TABLE t | JOIN u ON a | WHERE b | EXTEND 1 AS c | LIMIT 2",
        ),
        ("FROM t | SELECT a | offset, b | left(c, 1)", "FROM t |> SELECT a | `offset`, b | `left`(c, 1)"),
        ("FROM t SELECT a CLUSTER BY a", "SELECT a FROM t DISTRIBUTE BY a SORT BY a ASC NULLS FIRST"),
        ("SELECT ((SELECT 1) + 1) FROM ((SELECT 1) a, b)", "SELECT (SELECT 1) + 1 FROM (SELECT 1) a JOIN b;"),
    ] {
        assert_eq!(statement(short).unwrap(), statement(long).unwrap(), "{short}");
    }
}

#[test]
fn numbers_get_sparks_types() {
    for (text, expected) in [
        ("-2147483648", "int"),
        ("2147483648", "bigint"),
        ("9223372036854775808", "decimal(19,0)"),
        ("0.05", "decimal(2,2)"),
        ("1.5BD", "decimal(2,1)"),
        ("1e2", "double"),
        ("-128y", "tinyint"),
        (".5f", "float"),
    ] {
        let Expr::Literal(literal) = parse_expression(text).unwrap() else { panic!("{text} is no literal") };
        assert_eq!(literal.data_type().to_string(), expected);
    }
    assert_eq!(parse_expression("2nd").unwrap(), Expr::column("2nd"));
}

#[test]
fn types_survive_each_printed_form() {
    let schema = parse_schema("a INT NOT NULL, `b c` array<struct<d:decimal(9,2)>>, e interval day to hour").unwrap();
    assert_eq!(schema.to_string(), "struct<a:int,b c:array<struct<d:decimal(9,2)>>,e:interval day to hour>");
    let whole = DataType::Struct(schema.clone());
    for text in [schema.to_ddl(), whole.sql(), whole.to_json().to_string()] {
        assert_eq!(parse_schema(&text).unwrap(), schema, "{text}");
    }
    assert_eq!(schema.tree_string(1).lines().nth(2), Some(" |-- b c: array (nullable = true)"));
}

#[test]
fn column_names_split_at_unquoted_dots() {
    assert_eq!(parse_attribute_name("a b.`c.``d`").unwrap(), ["a b", "c.`d"]);
    for bad in [".a", "a..b", "`a", "a`b`", "`a`b"] {
        assert!(parse_attribute_name(bad).is_err(), "{bad}");
    }
}

#[test]
fn set_takes_its_value_as_text() {
    let expected = Command::Set { key: Some("a.b-c".into()), value: Some("it's /x".into()) };
    assert_eq!(statement("SET a.b-c = it's /x ;").unwrap(), Statement::Command(expected));
}

#[test]
fn errors_name_the_cause_and_the_place() {
    let error = statement("SELECT 'é'\n  FROM t WHERE )").unwrap_err().to_string();
    let said =
        "[PARSE_SYNTAX_ERROR] Syntax error at or near ')': expected an expression. SQLSTATE: 42601 (line 2, pos 15)";
    assert_eq!(error.lines().next(), Some(said));
    assert_eq!(error.lines().last().and_then(|marks| marks.find('^')), Some(15));
    assert!(statement("CREATE INDEX i ON t (a)").unwrap_err().message.contains("CREATE INDEX"));
    assert_eq!(condition("SELECT 128Y"), "INVALID_NUMERIC_LITERAL_RANGE");
    assert_eq!(condition("SELECT a, FROM t"), "PARSE_SYNTAX_ERROR");
    assert_eq!(condition("SELECT :x"), "UNBOUND_SQL_PARAMETER");
    assert_eq!(condition("SELECT 1 /* a"), "UNCLOSED_BRACKETED_COMMENT");
}

#[test]
fn depth_and_size_are_limited() {
    let nest = |open: &str, close: &str, n| format!("SELECT {}1{}", open.repeat(n), close.repeat(n));
    assert_eq!(condition(&nest("(", ")", 1000)), "no error");
    assert_eq!(condition(&nest("", "+1", 3000)), "no error");
    for (open, close) in
        [("(", ")"), ("", "+1"), ("NOT ", ""), ("(SELECT ", ")"), ("", " UNION SELECT 1"), ("(", "+1+1+1)")]
    {
        assert_eq!(condition(&nest(open, close, 5000)), "PLAN_TOO_DEEP", "{open}{close}");
    }
    assert_eq!(condition("SELECT f() OVER w WINDOW w AS w"), "PLAN_TOO_DEEP");
    assert_eq!(condition(&nest("CASE ", " WHEN 1 THEN 1 WHEN 2 THEN 2 END", 60)), "QUERY_TOO_LARGE");
}

#[test]
fn no_fragment_of_a_query_panics() {
    let sql = r#"WITH é(a) AS (VALUES (1.e5, x'f', r"\", '\é')) SELECT /*+ h(a) */ `a``b`, INTERVAL '1-2' YEAR TO MONTH, ? -- z"#;
    let cuts: Vec<usize> = sql.char_indices().map(|(index, _)| index).collect();
    let fragments = cuts.iter().flat_map(|&start| cuts.iter().filter_map(move |&end| sql.get(start..end)));
    let refused = fragments.filter(|text| parse_expression(text).is_err() & statement(text).is_err()).count();
    assert!(refused > cuts.len());
}
