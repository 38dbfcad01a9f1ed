//! Spark's decimal types and exact arithmetic on unscaled values.

use arrow::datatypes::i256;
use firesteel_plan::DataType;

pub const MAX_PRECISION: i32 = 38;

/// Ten to the power of the index.
pub static POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Cuts the precision and the scale to the most there can be.
pub fn bounded(precision: i32, scale: i32) -> DataType {
    DataType::Decimal { precision: precision.min(MAX_PRECISION) as u8, scale: scale.min(MAX_PRECISION) as i8 }
}

/// The type of an arithmetic result. Past 38 digits it gives up digits of the fraction, but keeps six.
pub fn adjusted(precision: i32, scale: i32) -> DataType {
    let lost = (precision - MAX_PRECISION).max(0);
    bounded(precision, (scale - lost).max(scale.min(6)))
}

/// The type of a quotient where precision may not be lost. Each side of the point gives up half of the excess.
pub fn shared_out(whole: i32, scale: i32) -> DataType {
    let (whole, scale) = (whole.min(MAX_PRECISION), scale.min(MAX_PRECISION));
    let excess = whole + scale - MAX_PRECISION;
    bounded(whole + scale, if excess > 0 { scale - excess / 2 - 1 } else { scale })
}

#[inline]
pub fn fit(value: i128, precision: u8) -> Option<i128> {
    (value.unsigned_abs() < POWERS[usize::from(precision)] as u128).then_some(value)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
}

/// `None` if the divisor is zero.
#[inline]
pub fn divide(dividend: i128, divisor: i128, rounding: Rounding) -> Option<i128> {
    let quotient = dividend.checked_div(divisor)?;
    let (rest, whole) = ((dividend - quotient * divisor).unsigned_abs(), divisor.unsigned_abs());
    let sign = dividend.signum() * divisor.signum();
    let away = match rounding {
        Rounding::HalfUp => rest >= whole - rest,
        Rounding::HalfEven => rest > whole - rest || rest == whole - rest && quotient % 2 != 0,
        Rounding::Floor => rest != 0 && sign < 0,
        Rounding::Ceiling => rest != 0 && sign > 0,
    };
    Some(if away { quotient + sign } else { quotient })
}

/// Multiplies by ten to the power of `shift`, rounding if that is negative.
#[inline]
pub fn shift(value: i128, shift: i32, rounding: Rounding) -> Option<i128> {
    match POWERS.get(shift.unsigned_abs() as usize) {
        Some(&power) if shift >= 0 => multiply(value, power),
        Some(&power) => divide(value, power, rounding),
        None if shift > 0 => (value == 0).then_some(0),
        // Every digit goes, so only the sign can matter.
        None => divide(value.signum(), 10, rounding),
    }
}

/// A checked 128-bit product is slow, and most values have 64 bits.
#[inline]
pub fn multiply(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

/// `value` times ten to the power of `shift`, in 256 bits.
pub fn wide(value: i128, shift: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(shift as u32)?.checked_mul(i256::from_i128(value))
}

/// Divides in 256 bits and rounds half up.
pub fn divide_wide(dividend: i256, divisor: i256) -> Option<i128> {
    let quotient = dividend.checked_div(divisor)?;
    let (rest, whole) = ((dividend - quotient * divisor).wrapping_abs(), divisor.wrapping_abs());
    (if rest >= whole - rest { quotient + dividend.signum() * divisor.signum() } else { quotient }).to_i128()
}

/// The nearest double.
pub fn to_double(unscaled: i128, scale: i8) -> f64 {
    // Both operands are exact here, so the division is the only rounding.
    if unscaled.unsigned_abs() < 1 << 53 && scale <= 18 {
        return unscaled as i64 as f64 / POWERS[scale as usize] as i64 as f64;
    }
    format!("{unscaled}e-{scale}").parse().unwrap_or(f64::NAN)
}
