//! The schema that holds every record.

use firesteel_functions::formats::json::{Inference, Shape};
use firesteel_plan::StructType;
use firesteel_runtime::{Result, Task};

use super::read::JsonDecoder;
use crate::Context;
use crate::index::FileIndex;
use crate::mode::Mode;
use crate::scan::{Part, Surveyor, survey};

pub fn schema(
    json: &JsonDecoder,
    only_strings: bool,
    index: &FileIndex,
    context: &Context,
) -> firesteel_plan::Result<StructType> {
    let mut root = Shape::default();
    survey(json, index, context)?.into_iter().for_each(|shape| root.merge(shape));
    Ok(root.struct_type(&Inference { only_strings, ..Inference::default() }))
}

impl Surveyor for JsonDecoder {
    type Findings = Shape;

    fn survey(&self, part: &Part, root: &mut Shape, task: &Task) -> Result<()> {
        let how = Inference::default();
        for block in self.blocks(part)? {
            let block = task.check_cancelled().and(block)?;
            let (tape, rows) = self.rows(&block)?;
            rows.iter().filter_map(|row| row.object).for_each(|object| root.add(&tape, object, &how));
            if self.policy.mode == Mode::Permissive && rows.iter().any(|row| row.object.is_none()) {
                root.add_string_field(&self.policy.corrupt_name);
            }
        }
        Ok(())
    }
}
