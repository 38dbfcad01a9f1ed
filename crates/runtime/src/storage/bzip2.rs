//! A bzip2 file as one of its splits sees it.
//!
//! As in Hadoop, a split's text is that of the blocks that begin in it. Only decompressing all before them could tell
//! the offset of that text, so it is called [`ORIGIN`], and offsets near that one count from there, in both directions.
//! Small offsets count from the top of the file as usual, where readers look for a header.
//!
//! A search for a split's first block passes over a damaged one. The split before still fails on it, since it goes from
//! block to block and ends only once it has decoded one that is not its own.

mod bits;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use self::bits::{Bits, Block, damaged};
use super::{Extent, File};

const ORIGIN: u64 = 1 << 62;
/// Offsets from here on count from [`ORIGIN`].
const RELATIVE: u64 = ORIGIN / 2;
/// Readers go back and forth where a split begins and ends.
const KEPT_BLOCKS: usize = 3;

#[derive(Clone)]
pub struct Bzip2Split(Arc<Shared>);

struct Shared {
    file: File,
    bits: Range<u64>,
    /// The offset of each block that has been decoded, and the bit at which it begins. Neither kind of offset has gaps.
    starts: Mutex<BTreeMap<u64, u64>>,
    recent: Mutex<VecDeque<Arc<Block>>>,
}

impl Bzip2Split {
    pub(super) fn new(file: File, bytes: Range<u64>) -> Self {
        let bits = bytes.start * 8..bytes.end * 8;
        Self(Arc::new(Shared { file, bits, starts: Mutex::default(), recent: Mutex::default() }))
    }

    /// The split's text, unless it has none. If it begins in what has been read of the top, offsets count from the top.
    pub fn extent(&self) -> io::Result<Option<Extent>> {
        let Range { start: mut from, end } = self.0.bits;
        let extent = |offset| Extent::of_blocks(offset, self.clone());
        if from == 0 {
            return Ok(Some(extent(0)));
        }
        // The file's first block is the first split's, however short that is.
        let Some((_, first)) = self.reader(0).block_at_offset()? else { return Ok(None) };
        from = from.max(first.bits.end);
        if let Some((&offset, &bit)) = self.0.starts.lock().range(..RELATIVE).find(|(_, bit)| **bit >= from) {
            return Ok((bit < end).then(|| extent(offset)));
        }
        let mut bits = Bits::new(&self.0.file);
        while let Some(bit) = bits.find_block(from..end)? {
            if self.decode(&mut bits, bit)?.is_some() {
                self.0.starts.lock().insert(ORIGIN, bit);
                return Ok(Some(extent(ORIGIN)));
            }
            from = bit + 1;
        }
        Ok(None)
    }

    /// Where the text that begins at `start` ends, once a reader has passed that place.
    pub(super) fn end(&self, start: u64) -> Option<u64> {
        let starts = self.0.starts.lock();
        let others = starts.range(start + 1..).rev().take_while(|(_, bit)| **bit >= self.0.bits.end);
        others.last().map(|(offset, _)| *offset)
    }

    pub(super) fn reader(&self, offset: u64) -> Reader {
        Reader { split: self.clone(), bits: Bits::new(&self.0.file), block: None, offset }
    }

    /// An offset as counted from the top of the file. It decompresses all before the split, so it is for error messages.
    pub fn absolute(&self, offset: u64) -> io::Result<u64> {
        let Some(origin) = self.0.starts.lock().get(&ORIGIN).copied().filter(|_| offset >= RELATIVE) else {
            return Ok(offset);
        };
        let mut reader = self.reader(0);
        while let Some((start, block)) = reader.block_at_offset()? {
            if block.bits.start == origin {
                return Ok(start + offset - ORIGIN);
            }
            reader.offset = start + block.text.len() as u64;
        }
        Err(damaged(origin))
    }

    /// `top`, an offset that has been read from the top of the file, in a form that can be compared with `other`.
    pub fn comparable(&self, top: u64, other: u64) -> io::Result<u64> {
        let Some((offset, bit)) = self.go_back_to(other)? else { return Ok(top) };
        let starts = self.0.starts.lock();
        let same = starts.range(..RELATIVE).find(|(_, own)| **own == bit);
        Ok(same.map_or(top, |(absolute, _)| top + offset - absolute))
    }

    /// Finds the blocks before the split, back to a relative offset or to the top of the file. Returns the earliest.
    fn go_back_to(&self, offset: u64) -> io::Result<Option<(u64, u64)>> {
        let earliest = || self.0.starts.lock().range(RELATIVE..).next().map(|(start, bit)| (*start, *bit));
        while let Some((start, bit)) = earliest().filter(|_| offset >= RELATIVE) {
            let Some(block) = (if start > offset { self.block_before(bit)? } else { None }) else {
                return Ok(Some((start, bit)));
            };
            self.0.starts.lock().insert(start - block.text.len() as u64, block.bits.start);
        }
        Ok(None)
    }

    fn block_before(&self, next: u64) -> io::Result<Option<Arc<Block>>> {
        let (mut bits, mut end, mut step) = (Bits::new(&self.0.file), next, 1 << 18);
        while end > 0 {
            let (start, mut found) = (end.saturating_sub(step), Vec::new());
            while let Some(bit) = bits.find_block(found.last().map_or(start, |last| last + 1)..end)? {
                found.push(bit);
            }
            for bit in found.into_iter().rev() {
                if let Some(block) = self.decode(&mut bits, bit)? {
                    let is_adjacent = bits.next_block(block.bits.end)? == Some(next);
                    return if is_adjacent { Ok(Some(block)) } else { Err(damaged(block.bits.end)) };
                }
            }
            (end, step) = (start, step * 4);
        }
        Ok(None)
    }

    fn decode(&self, bits: &mut Bits, start: u64) -> io::Result<Option<Arc<Block>>> {
        let mut recent = self.0.recent.lock();
        if let Some(block) = recent.iter().find(|block| block.bits.start == start) {
            return Ok(Some(block.clone()));
        }
        let Some(block) = bits.decode(start)?.map(Arc::new) else { return Ok(None) };
        recent.truncate(KEPT_BLOCKS - 1);
        recent.push_front(block.clone());
        Ok(Some(block))
    }
}

/// The text from an offset to the end of the file.
pub(super) struct Reader {
    split: Bzip2Split,
    bits: Bits,
    /// The last one that was decoded, and its offset.
    block: Option<(u64, Arc<Block>)>,
    offset: u64,
}

impl Reader {
    fn block_at_offset(&mut self) -> io::Result<Option<(u64, Arc<Block>)>> {
        let Self { split, bits, block, offset } = self;
        loop {
            let (start, bit) = match block {
                Some((start, own)) if *offset < *start + own.text.len() as u64 => return Ok(block.clone()),
                Some((start, own)) => (*start + own.text.len() as u64, bits.next_block(own.bits.end)?),
                None => {
                    split.go_back_to(*offset)?;
                    let known = split.0.starts.lock().range(..=*offset).next_back().map(|(a, b)| (*a, Some(*b)));
                    known.map_or_else(|| bits.next_block(0).map(|first| (0, first)), Ok)?
                }
            };
            let Some(bit) = bit else { return Ok(None) };
            *block = Some((start, split.decode(bits, bit)?.ok_or_else(|| damaged(bit))?));
            split.0.starts.lock().insert(start, bit);
        }
    }
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some((start, block)) = self.block_at_offset()? else { return Ok(0) };
        let length = (&block.text[(self.offset - start) as usize..]).read(out)?;
        self.offset += length as u64;
        Ok(length)
    }
}
