//! Values as `spark-sql` prints them, which is as Hive does.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DurationMicrosecondType, IntervalYearMonthType};
use firesteel_plan::{DataType, Result};

use super::{Spell, Style, each, put, span, speller};
use crate::Zone;
use crate::calendar::{DAY, HOUR, MINUTE, SECOND};

/// Spells nulls too. `is_nested` is for a value inside another, where strings have quotes.
pub fn hive_speller(array: &ArrayRef, data_type: &DataType, zone: Zone, is_nested: bool) -> Result<Spell<'static>> {
    let inner = |array, data_type| hive_speller(array, data_type, zone, true);
    let sign = |is_negative| if is_negative { "-" } else { "" };
    let present: Spell = match data_type {
        DataType::Udt(user) => return hive_speller(array, &user.sql_type, zone, is_nested),
        DataType::String | DataType::Collated(_) | DataType::Char(_) | DataType::Varchar(_) if is_nested => {
            let values = array.as_string_view().clone();
            Box::new(move |row, out| out.extend(["\"", values.value(row), "\""]))
        }
        DataType::YearMonthInterval { .. } => each::<IntervalYearMonthType>(array, move |out, months| {
            put(out, format_args!("{}{}-{}", sign(months < 0), (months / 12).abs(), (months % 12).abs()));
        }),
        DataType::DayTimeInterval { .. } => each::<DurationMicrosecondType>(array, move |out, time| {
            let parts = [time / DAY, time % DAY / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND, time % SECOND];
            let [days, hours, minutes, seconds, micros] = parts.map(i64::abs);
            put(out, format_args!("{}{days} {hours:02}:{minutes:02}:{seconds:02}.{micros:06}000", sign(time < 0)));
        }),
        DataType::Array { element, .. } => {
            let list = array.as_list::<i32>();
            let (offsets, item) = (list.offsets().clone(), inner(list.values(), element)?);
            Box::new(move |row, out| {
                let items: Vec<_> = span(&offsets, row).map(|at| text(&item, at)).collect();
                out.extend(["[", &items.join(","), "]"]);
            })
        }
        DataType::Map { key, value, .. } => {
            let (map, offsets) = (array.as_map(), array.as_map().offsets().clone());
            let (key, value) = (inner(map.keys(), key)?, inner(map.values(), value)?);
            Box::new(move |row, out| {
                let mut entries: Vec<_> =
                    span(&offsets, row).map(|at| text(&key, at) + ":" + &text(&value, at)).collect();
                entries.sort();
                out.extend(["{", &entries.join(","), "}"]);
            })
        }
        DataType::Struct(schema) => {
            let fields = array.as_struct().columns().iter().zip(&schema.fields);
            let fields = fields.map(|(values, field)| Ok((field.name.clone(), inner(values, &field.data_type)?)));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                let fields = fields.iter().map(|(name, spell)| format!("\"{name}\":{}", text(spell, row)));
                out.extend(["{", &Vec::from_iter(fields).join(","), "}"]);
            })
        }
        _ => speller(array, data_type, zone, Style::Cast)?,
    };
    let (Some(nulls), null) = (array.logical_nulls(), if is_nested { "null" } else { "NULL" }) else {
        return Ok(present);
    };
    Ok(Box::new(move |row, out| if nulls.is_valid(row) { present(row, out) } else { out.push_str(null) }))
}

fn text(spell: &Spell, row: usize) -> String {
    let mut text = String::new();
    spell(row, &mut text);
    text
}
