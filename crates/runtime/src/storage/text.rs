//! Text as `textFile` and `wholeTextFiles` read it: UTF-8, unless a byte-order mark says otherwise.

use std::io::{Cursor, Read};

use memchr::memchr;
use serde::{Deserialize, Serialize};

use super::{Charset, Chunk, File, LineReader, Separator, Split, check_is_text, line_number, reading};
use crate::{Error, Result};

/// What becomes of bytes that are no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InvalidText {
    Refuse,
    /// With U+FFFD, as in Spark.
    Replace,
    Keep,
}

/// A split's lines in chunks, with each line ended by exactly `\n`.
pub fn lines(split: &Split, invalid: InvalidText) -> Result<impl Iterator<Item = Result<Vec<u8>>> + Send + use<>> {
    let file = File::of(split);
    let (top, is_decoded) = if split.start == 0 || file.blocks().is_some() {
        open(&file).map(|(input, is_decoded)| (Some(input).filter(|_| split.start == 0), is_decoded))?
    } else {
        (None, other_charset(&file.read_range(0..file.len().min(4)).map_err(reading(&split.path))?).is_some())
    };
    let extent = match file.blocks() {
        // The first split reads it all.
        _ if is_decoded || (split.start == 0 && split.end >= split.size) => top.is_some().then(|| (0..u64::MAX).into()),
        Some(blocks) => blocks.extent().map_err(reading(&split.path))?,
        None => Some((split.start..split.end).into()),
    };
    let open = |offset| top.map_or_else(|| file.open_at(offset), Ok);
    let mut reader = extent.map(|extent| LineReader::new(extent, Separator::Usual, open)).transpose()?;
    let chunks = std::iter::from_fn(move || reader.as_mut()?.next_chunk().transpose());
    Ok(chunks.map(move |chunk| {
        let mut bytes = checked(chunk.map_err(reading(file.path()))?, &file, invalid)?;
        if memchr(b'\r', &bytes).is_some() {
            bytes = Separator::Usual.lines(&bytes).flat_map(|line| [&bytes[line], b"\n"]).collect::<Vec<_>>().concat();
        }
        bytes.extend((!bytes.ends_with(b"\n")).then_some(b'\n'));
        Ok(bytes)
    }))
}

pub fn whole_text(file: &File, invalid: InvalidText) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(file.len() as usize + 1);
    if !file.is_empty() {
        open(file)?.0.read_to_end(&mut bytes).map_err(reading(file.path()))?;
    }
    checked(Chunk { offset: 0, bytes }, file, invalid)
}

fn other_charset(head: &[u8]) -> Option<(Charset, usize)> {
    Charset::marked(head).filter(|(charset, _)| *charset != Charset::UTF_8)
}

/// The text in UTF-8, and whether the file is in another encoding.
fn open(file: &File) -> Result<(Box<dyn Read + Send>, bool)> {
    let (mut input, mut head) = (file.open_at(0)?, Vec::with_capacity(4 << 10));
    input
        .by_ref()
        .take(4 << 10)
        .read_to_end(&mut head)
        .and_then(|_| check_is_text(&head))
        .map_err(reading(file.path()))?;
    Ok(match other_charset(&head) {
        Some((charset, mark)) => (charset.decoded(Cursor::new(head.split_off(mark)).chain(input)), true),
        None => (Box::new(Cursor::new(head).chain(input)), false),
    })
}

fn checked(Chunk { offset, bytes }: Chunk, file: &File, invalid: InvalidText) -> Result<Vec<u8>> {
    match (simdutf8::compat::from_utf8(&bytes), invalid) {
        (Ok(_), _) | (_, InvalidText::Keep) => Ok(bytes),
        (_, InvalidText::Replace) => Ok(String::from_utf8_lossy(&bytes).into_owned().into_bytes()),
        (Err(error), InvalidText::Refuse) => {
            let at = offset + error.valid_up_to() as u64;
            let at = file.blocks().map_or(Ok(at), |blocks| blocks.absolute(at)).map_err(reading(file.path()))?;
            let line = line_number(open(file)?.0, at).map_err(reading(file.path()))?;
            Err(Error::Invalid(format!(
                "{}, line {line}: the text is not UTF-8. To decode it yourself, pass use_unicode=False or read it with \
                 binaryFiles. To replace the bad bytes, set spark.firesteel.sparkDefaults=true.",
                file.path()
            )))
        }
    }
}
