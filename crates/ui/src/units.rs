//! Amounts as text for people.

/// As Spark writes it.
pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    format!("{:.1} {}", bytes as f64 / 1024_f64.powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
}

pub fn seconds(microseconds: u64) -> String {
    match microseconds as f64 / 1e3 {
        milliseconds if milliseconds < 1.0 => format!("{microseconds} µs"),
        milliseconds if milliseconds < 10.0 => format!("{milliseconds:.1} ms"),
        milliseconds if milliseconds < 1e3 => format!("{milliseconds:.0} ms"),
        milliseconds => format!("{:.1} s", milliseconds / 1e3),
    }
}
