//! Java's named classes of characters, each as what stands between the brackets of a class for the `regex` crate.

pub(super) const NOTHING: &str = r"[^\x{0}-\x{10ffff}]";
const CASED: &str = r"\p{Lowercase}\p{Uppercase}\p{Lt}";
const GRAPHIC: &str = r"[^\p{White_Space}\p{Cc}\p{Cn}]";

/// Each name with its ASCII class, and the class that `(?U)` or the prefix `Is` selects.
const POSIX: &[(&str, &str, &str)] = &[
    ("Alnum", "0-9A-Za-z", r"\p{Alphabetic}\p{Nd}"),
    ("Alpha", "A-Za-z", r"\p{Alphabetic}"),
    ("ASCII", r"\x00-\x7f", r"\x00-\x7f"),
    ("Blank", r"\x20\t", r"\p{Zs}\t"),
    ("Cntrl", r"\x00-\x1f\x7f", r"\p{Cc}"),
    ("Digit", "0-9", r"\p{Nd}"),
    ("Graph", r"\x21-\x7e", GRAPHIC),
    ("Lower", "a-z", r"\p{Lowercase}"),
    ("Print", r"\x20-\x7e", r"[^\p{White_Space}\p{Cc}\p{Cn}]\p{Zs}"),
    ("Punct", r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e", r"\p{P}"),
    ("Space", r"\x20\t-\r", r"\p{White_Space}"),
    ("Upper", "A-Z", r"\p{Uppercase}"),
    ("XDigit", "0-9A-Fa-f", r"\p{Nd}\p{Hex_Digit}"),
];

const OTHERS: &[(&str, &str)] = &[
    ("all", r"\x{0}-\x{10ffff}"),
    ("Cs", NOTHING),
    ("L1", r"\x00-\xff"),
    ("LD", r"\p{L}\p{Nd}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaDefined", r"\P{Cn}"),
    ("javaDigit", r"\p{Nd}"),
    ("javaIdeographic", r"\p{Ideographic}"),
    ("javaISOControl", r"\p{Cc}"),
    ("javaLetter", r"\p{L}"),
    ("javaLetterOrDigit", r"\p{L}\p{Nd}"),
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaSpaceChar", r"\p{Z}"),
    ("javaTitleCase", r"\p{Lt}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaWhitespace", r"[\p{Z}\t-\r\x1c-\x1f&&[^\xa0\x{2007}\x{202f}]]"),
    ("Hex_Digit", r"\p{Nd}\p{Hex_Digit}"),
    ("Titlecase", r"\p{Lt}"),
    ("Word", r"\w"),
];

/// The `regex` crate knows no blocks, so these are the ones in common use.
const BLOCKS: &[(&str, u32, u32)] = &[
    ("basiclatin", 0, 0x7f),
    ("latin1supplement", 0x80, 0xff),
    ("latinextendeda", 0x100, 0x17f),
    ("latinextendedb", 0x180, 0x24f),
    ("combiningdiacriticalmarks", 0x300, 0x36f),
    ("greek", 0x370, 0x3ff),
    ("cyrillic", 0x400, 0x4ff),
    ("hebrew", 0x590, 0x5ff),
    ("arabic", 0x600, 0x6ff),
    ("devanagari", 0x900, 0x97f),
    ("thai", 0xe00, 0xe7f),
    ("generalpunctuation", 0x2000, 0x206f),
    ("currencysymbols", 0x20a0, 0x20cf),
    ("cjksymbolsandpunctuation", 0x3000, 0x303f),
    ("hiragana", 0x3040, 0x309f),
    ("katakana", 0x30a0, 0x30ff),
    ("cjkunifiedideographs", 0x4e00, 0x9fff),
    ("hangulsyllables", 0xac00, 0xd7af),
    ("halfwidthandfullwidthforms", 0xff00, 0xffef),
    ("emoticons", 0x1f600, 0x1f64f),
];

/// What `\d`, `\h`, `\s`, `\v` and `\w` stand for.
pub(super) fn shorthand(letter: char, unicode: bool) -> Option<&'static str> {
    Some(match (letter, unicode) {
        ('d', false) => "0-9",
        ('d', true) => r"\p{Nd}",
        ('s', false) => r"\x20\t-\r",
        ('s', true) => r"\p{White_Space}",
        ('w', false) => "0-9A-Za-z_",
        ('w', true) => r"\w",
        ('h', _) => r"\p{Zs}\t\x{180e}",
        ('v', _) => r"\n-\r\x85\x{2028}\x{2029}",
        _ => return None,
    })
}

/// What `\p{name}` stands for. `Ok(None)` if Java has no such class, and an error if we may lack it.
pub(super) fn property(name: &str, unicode: bool, ignore_case: bool) -> Result<Option<String>, ()> {
    let (kind, name) = match (name.split_once('='), name.split_at_checked(2)) {
        (Some((key, value)), _) => match key.to_ascii_lowercase().as_str() {
            "blk" | "block" => ("In", value),
            "sc" | "script" | "gc" | "general_category" => ("Is", value),
            _ => return Ok(None),
        },
        (_, Some((kind @ ("In" | "Is"), rest))) => (kind, rest),
        _ => ("", name),
    };
    if kind == "In" {
        let name = name.replace([' ', '_', '-'], "").to_ascii_lowercase();
        let (_, low, high) = BLOCKS.iter().find(|block| block.0 == name).ok_or(())?;
        return Ok(Some(format!(r"\x{{{low:x}}}-\x{{{high:x}}}")));
    }
    let wide = unicode || kind == "Is";
    let posix = POSIX.iter().find(|class| class.0 == name || wide && class.0.eq_ignore_ascii_case(name));
    let class = match (posix, OTHERS.iter().find(|class| class.0 == name)) {
        (Some(class), _) => if wide { class.2 } else { class.1 }.to_owned(),
        (_, Some(class)) => class.1.to_owned(),
        _ if name.starts_with("java") => return Err(()),
        _ if kind.is_empty() && name.len() > 2 || !name.chars().all(|c| c.is_ascii_alphabetic() || c == '_') => {
            return Ok(None);
        }
        _ => format!(r"\p{{{name}}}"),
    };
    Ok(match class.as_str() {
        "a-z" | "A-Z" if ignore_case => Some("A-Za-z".into()),
        r"\p{Lu}" | r"\p{Ll}" | r"\p{Lt}" if ignore_case => Some(r"\p{Lu}\p{Ll}\p{Lt}".into()),
        r"\p{Lowercase}" | r"\p{Uppercase}" if ignore_case => Some(CASED.into()),
        _ => regex::Regex::new(&format!("[{class}]")).is_ok().then_some(class),
    })
}
