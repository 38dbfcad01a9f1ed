//! The manual's list of functions, written from their declarations.

use std::collections::BTreeSet;

use firesteel_plan::Result;

use crate::registry::{Function, REGISTRY};
use crate::{FunctionKind, Typed, Zone, function_kind, function_names};

const INTRODUCTION: &str = "\
# Functions

These mean what they do in Spark, in SQL, `pyspark.sql.functions` and Rust. [sql.md](sql.md#functions) lists those that
are refused. A type says what an argument is cast to, and `expr` that the function decides. Arguments in brackets are
optional, and those with `=>` may be given by name. The seed of a random function is optional too. `window`,
`session_window`, `grouping` and `grouping_id` belong to `GROUP BY`, and are not listed.

This page is generated from the function registry, by `make reference`.
";

/// The text of `docs/functions.md`.
pub fn reference() -> Result<String> {
    let mut page = INTRODUCTION.to_owned();
    let names: BTreeSet<_> = function_names().filter(|name| name.starts_with(char::is_alphabetic)).collect();
    for (kind, title) in [
        (FunctionKind::Aggregate, "Aggregates"),
        (FunctionKind::Window, "Window functions"),
        (FunctionKind::Generator, "Generators"),
        (FunctionKind::Scalar, "Scalar functions"),
    ] {
        page += &format!("\n## {title}\n\n");
        for name in names.iter().filter(|name| function_kind(name) == Some(kind)) {
            let overloads = REGISTRY.names[name].iter().map(|&(_, index)| signature(name, &REGISTRY.functions[index]));
            page += &format!("- {}\n", Vec::from_iter(overloads.collect::<Result<BTreeSet<_>>>()?).join(", "));
        }
    }
    Ok(page)
}

fn signature(name: &str, function: &Function) -> Result<String> {
    let (least, most) = (*function.arity.start(), *function.arity.end());
    let (required, is_variadic) = (least - function.defaults.len(), most == usize::MAX);
    let mut arguments = vec![];
    for at in 0..if is_variadic { least } else { most } {
        let mut text = function.parameters.get(at).map_or("expr".into(), |data_type| data_type.simple_string());
        if let Some(keyword) = function.keywords.get(at) {
            text = format!("{keyword} => {text}");
        }
        if let Some(default) = at.checked_sub(required).and_then(|at| function.defaults.get(at)) {
            text += &format!(
                " = {}",
                Typed::literal(default, Zone::parse("UTC")?).map(|value| match value.as_str() {
                    Some(text) => format!("'{}'", text.escape_debug()),
                    None => value.sql.to_string(),
                })?
            );
        }
        arguments.push(if at < required { text } else { format!("[{text}]") });
    }
    arguments.extend(is_variadic.then(|| "...".into()));
    Ok(format!("`{name}({})`", arguments.join(", ")))
}
