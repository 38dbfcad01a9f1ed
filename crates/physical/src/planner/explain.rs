//! The tree that `explain` prints, drawn as Spark draws it.

use std::fmt;
use std::rc::Rc;

use super::Planner;

/// Empty unless the planner is explaining.
#[derive(Clone, Default)]
pub struct Explain(Option<Rc<(String, Vec<Explain>)>>);

impl Planner<'_> {
    pub(super) fn describe(&self, text: impl FnOnce() -> String, inputs: Vec<Explain>) -> Explain {
        Explain(self.explaining().then(|| Rc::new((text(), inputs))))
    }
}

impl Explain {
    fn write(&self, f: &mut fmt::Formatter, indent: &str) -> fmt::Result {
        let Some((text, inputs)) = self.0.as_deref() else { return Ok(()) };
        writeln!(f, "{text}")?;
        for (index, input) in inputs.iter().enumerate() {
            let (branch, trunk) = if index + 1 == inputs.len() { ("+- ", "   ") } else { (":- ", ":  ") };
            write!(f, "{indent}{branch}")?;
            input.write(f, &format!("{indent}{trunk}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Explain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, "")
    }
}

pub fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
