//! The bits of integers, bitmaps, and numbers in other bases.

use firesteel_plan::{DataType, Result, SparkError};

use crate::binder::Bind;
use crate::cast::Mode;
use crate::registry::Registry;
use crate::rows::{Bytes, Str};
use crate::typed::Typed;
use crate::types::TypeClass;

/// The bits in each of Spark's bitmaps.
const BITMAP: i64 = 32_768;

pub(super) fn register(r: &mut Registry) {
    // DataFusion's own operators would do, but its simplifier turns `x ^ x` into 0 even where `x` is null.
    r.rows::<(i64, i64), i64>("$&", |_, (a, b)| a & b);
    r.rows::<(i64, i64), i64>("$|", |_, (a, b)| a | b);
    r.rows::<(i64, i64), i64>("$^", |_, (a, b)| a ^ b);
    r.rule("& | ^", bitwise).infix();
    r.rule("~", |b, [value]| {
        b.expect(&value, TypeClass::is_integral, "an integer")?;
        let ones = if value.data_type == DataType::Null { Typed::int(-1) } else { Typed::value(-1i8, DataType::Byte) };
        b.call("^", [value, ones])
    })
    .prints(|_, arguments| format!("~{}", arguments.concat()));
    for (symbol, name) in [("<<", "shiftleft"), (">>", "shiftright"), (">>>", "shiftrightunsigned")] {
        r.rule(symbol, move |b, sides: [Typed; 2]| b.call(name, sides)).infix();
    }
    r.rows::<(i32, i32), i32>("shiftleft", |_, (n, by)| n.wrapping_shl(by as u32));
    r.rows::<(i64, i32), i64>("shiftleft", |_, (n, by)| n.wrapping_shl(by as u32));
    r.rows::<(i32, i32), i32>("shiftright", |_, (n, by)| n.wrapping_shr(by as u32));
    r.rows::<(i64, i32), i64>("shiftright", |_, (n, by)| n.wrapping_shr(by as u32));
    r.rows::<(i32, i32), i32>("shiftrightunsigned", |_, (n, by)| (n as u32).wrapping_shr(by as u32) as i32);
    r.rows::<(i64, i32), i64>("shiftrightunsigned", |_, (n, by)| (n as u64).wrapping_shr(by as u32) as i64);

    r.rule("bit_count", |b, [value]| {
        b.expect(&value, |own| own.is_integral() || *own == DataType::Boolean, "an integer or a boolean")?;
        b.call("$bit_count", [b.cast(value, &DataType::Long)?])
    });
    r.rows::<i64, i32>("$bit_count", |_, n| n.count_ones() as i32);
    r.rule("bit_get getbit", |b, [value, position]| {
        b.expect(&value, TypeClass::is_integral, "an integer")?;
        let bytes = crate::types::to_arrow(&value.data_type).primitive_width().unwrap_or(4);
        b.call("$bit_get", [value, position, Typed::int(bytes as i32 * 8)])
    });
    r.try_rows::<(i64, i32, i32), i8>("$bit_get", |_, (n, position, bits)| {
        if !(0..bits).contains(&position) {
            let message = format!("The number has bits 0 to {}, and no bit {position}.", bits - 1);
            return Err(SparkError::illegal_argument("INVALID_PARAMETER_VALUE.BIT_POSITION_RANGE", message));
        }
        Ok(Some((n >> position & 1) as i8))
    });

    r.rows::<i64, i64>("bitmap_bucket_number", |_, n| if n > 0 { (n - 1) / BITMAP + 1 } else { n / BITMAP });
    r.rows::<i64, i64>("bitmap_bit_position", |_, n| if n > 0 { (n - 1) % BITMAP } else { -(n % BITMAP) });
    r.rule("bitmap_count", |b, [bitmap]| {
        b.expect(&bitmap, |own| *own == DataType::Binary, "BINARY")?;
        b.call("$bitmap_count", [bitmap])
    });
    r.rows::<Bytes, i64>("$bitmap_count", |_, bytes| bytes.iter().map(|byte| i64::from(byte.count_ones())).sum());

    r.rows::<i64, Str>("bin", |_, n| format!("{n:b}").into());
    r.try_rows::<(Str, i32, i32), Str>("conv", |call, (written, from, to)| {
        let text = written.trim_matches(' ');
        if text.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&to.unsigned_abs()) {
            return Ok(None);
        }
        // The number ends at the first character that is no digit, and has 64 bits and no sign of its own.
        let mut digits = text.strip_prefix('-').unwrap_or(text).chars().map_while(|c| c.to_digit(from as u32));
        let value = digits.try_fold(0u64, |value, digit| value.checked_mul(from as u64)?.checked_add(digit.into()));
        if value.is_none() && call.mode == Mode::Ansi {
            return Err(crate::error::overflow("the 64 bits of `conv`"));
        }
        Ok(Some(in_base(value.unwrap_or(u64::MAX), text.starts_with('-'), to).into()))
    })
    .nullable();
}

fn bitwise(b: &Bind, sides: [Typed; 2]) -> Result<Typed> {
    let common = match b.wider_type(&sides[0].data_type, &sides[1].data_type) {
        Some(DataType::Null) => DataType::Integer,
        Some(common) if common.is_integral() => common,
        _ => return Err(b.wrong_operands(sides.each_ref(), "integers")),
    };
    b.with_mode(Mode::Legacy).cast(b.call(&format!("${}", b.name), sides)?, &common)
}

/// A negative base asks for a sign. Otherwise a negative number is written as its two's complement.
fn in_base(value: u64, negative: bool, base: i32) -> String {
    let (mut value, sign) = match (value as i64, base > 0) {
        (..0, true) if negative => (u64::MAX, false),
        (_, true) => (if negative { value.wrapping_neg() } else { value }, false),
        (signed, false) => (signed.unsigned_abs(), negative || signed < 0),
    };
    let (base, mut digits) = (base.unsigned_abs(), vec![]);
    while value > 0 || digits.is_empty() {
        digits.extend(char::from_digit((value % u64::from(base)) as u32, base));
        value /= u64::from(base);
    }
    digits.extend(sign.then_some('-'));
    digits.iter().rev().map(char::to_ascii_uppercase).collect()
}
