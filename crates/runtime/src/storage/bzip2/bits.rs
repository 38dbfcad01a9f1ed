//! Finding and decoding single blocks of a bzip2 file. Positions are in bits.
//!
//! A file is one or more streams. Each has a header, blocks, and a trailer that is padded to a whole byte. A block and a
//! trailer begin with a magic number, at any bit, which compressed data may also hold by chance.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use bzip2::Decompress;

use crate::storage::File;

const BLOCK_MAGIC: u64 = 0x3141_5926_5359;
const TRAILER_MAGIC: u64 = 0x1772_4538_5090;
const MAGIC_BITS: u64 = 48;
const TRAILER_BITS: u64 = MAGIC_BITS + 32;
/// 900,000 symbols of 20 bits each, with room for their tables.
const MAX_BLOCK_BITS: u64 = 24 << 20;
const READ_SIZE: u64 = 64 << 10;

/// Whether a byte can follow the one in which a magic number begins. Few can, which makes the search fast.
static IS_SECOND_BYTE: [bool; 256] = {
    let (mut table, mut shift) = ([false; 256], 0);
    while shift < 8 {
        table[(BLOCK_MAGIC >> (32 + shift)) as u8 as usize] = true;
        table[(TRAILER_MAGIC >> (32 + shift)) as u8 as usize] = true;
        shift += 1;
    }
    table
};

pub struct Block {
    pub bits: Range<u64>,
    pub text: Vec<u8>,
}

pub fn damaged(bit: u64) -> io::Error {
    let place = format!("no sound block at byte {}", bit / 8);
    let message = format!("the file is truncated or damaged, or is not what .bz2 stands for ({place})");
    io::Error::new(ErrorKind::InvalidData, message)
}

/// A part of the compressed file, which moves on as it is read.
pub struct Bits {
    file: File,
    input: Option<Box<dyn Read + Send>>,
    /// The file's bytes from `offset` on.
    bytes: Vec<u8>,
    offset: u64,
}

impl Bits {
    pub fn new(file: &File) -> Self {
        Self { file: file.clone(), input: None, bytes: Vec::new(), offset: 0 }
    }

    /// The bytes from the one that holds `bit` on: at least `count`, unless the file ends. Earlier ones may be dropped.
    fn load(&mut self, bit: u64, count: u64) -> io::Result<&[u8]> {
        let (start, end) = (bit / 8, self.offset + self.bytes.len() as u64);
        if !(self.offset..=end).contains(&start) {
            (self.input, self.bytes, self.offset) = (None, Vec::new(), start);
        }
        let lacking = (start + count).saturating_sub(self.offset + self.bytes.len() as u64);
        if lacking > 0 {
            self.bytes.drain(..(start - self.offset) as usize);
            self.offset = start;
            let input = match &mut self.input {
                Some(input) => input,
                none => none.insert(self.file.reader(start)?),
            };
            input.take(lacking.max(READ_SIZE)).read_to_end(&mut self.bytes)?;
        }
        Ok(&self.bytes[(start - self.offset) as usize..])
    }

    /// The first magic number that begins in `range`. The bytes from bit `kept` on stay at hand.
    fn find_magic(&mut self, range: Range<u64>, kept: u64) -> io::Result<Option<(u64, u64)>> {
        let (first, end) = (kept / 8, range.end.div_ceil(8).min(self.file.len()));
        for start in (range.start / 8..end).step_by(READ_SIZE as usize) {
            let stop = end.min(start + READ_SIZE);
            let bytes = self.load(kept, stop - first + 8)?;
            let likely = (start - first..stop - first)
                .filter(|&at| bytes.get(at as usize + 1).is_some_and(|&byte| IS_SECOND_BYTE[usize::from(byte)]));
            let mut found = likely.flat_map(|at| at * 8..at * 8 + 8).filter_map(|at| {
                let magic = magic_at(bytes, at).filter(|magic| [BLOCK_MAGIC, TRAILER_MAGIC].contains(magic))?;
                Some((first * 8 + at, magic))
            });
            if let Some(found) = found.find(|(bit, _)| range.contains(bit)) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The first place in `range` where a block seems to begin.
    pub fn find_block(&mut self, mut range: Range<u64>) -> io::Result<Option<u64>> {
        loop {
            match self.find_magic(range.clone(), range.start)? {
                Some((bit, TRAILER_MAGIC)) => range.start = bit + 1,
                found => return Ok(found.map(|(bit, _)| bit)),
            }
        }
    }

    /// The block that follows one that ends at `bit`, or the file's first if that is 0. None at the end of the file.
    pub fn next_block(&mut self, mut bit: u64) -> io::Result<Option<u64>> {
        let mut is_header = bit == 0;
        loop {
            if is_header {
                match self.load(bit, 4)? {
                    [b'B', b'Z', b'h', b'1'..=b'9', ..] => bit += 32,
                    _ => return Err(damaged(bit)),
                }
            }
            match magic_at(self.load(bit, 8)?, bit % 8) {
                Some(BLOCK_MAGIC) => return Ok(Some(bit)),
                Some(TRAILER_MAGIC) => (bit, is_header) = ((bit + TRAILER_BITS).next_multiple_of(8), true),
                _ => return Err(damaged(bit)),
            }
            if bit / 8 == self.file.len() {
                return Ok(None);
            }
        }
    }

    /// None if no block begins at `start`, or it fails its checksum.
    ///
    /// The library gets a stream's header and then the bits, through each magic number in turn. It gives no text until
    /// it has the whole block, which tells the magic number that ends the block from one inside it.
    pub fn decode(&mut self, start: u64) -> io::Result<Option<Block>> {
        let (mut decoder, mut text, mut input) = (Decompress::new(false), Vec::new(), b"BZh9".to_vec());
        let (mut end, shift) = (start, start % 8);
        while let Some((magic, _)) = self.find_magic(end + 1..start + MAX_BLOCK_BITS, start)? {
            let (given, wanted) = (input.len() - 4, (magic + MAGIC_BITS - start).div_ceil(8));
            let pairs = self.load(start, wanted + 1)?.windows(2).take(wanted as usize).skip(given);
            input.extend(pairs.map(|pair| (u16::from_be_bytes([pair[0], pair[1]]) >> (8 - shift)) as u8));
            end = magic;
            loop {
                text.reserve(input.len() * 4);
                if decoder.decompress_vec(&input[decoder.total_in() as usize..], &mut text).is_err() {
                    return Ok(None);
                } else if text.len() < text.capacity() {
                    break;
                }
            }
            if !text.is_empty() {
                return Ok(Some(Block { bits: start..end, text }));
            }
        }
        Ok(None)
    }
}

/// The 48 bits from `bit` on. More always follow a magic number, so a whole word is there.
fn magic_at(bytes: &[u8], bit: u64) -> Option<u64> {
    let word = u64::from_be_bytes(*bytes.get(bit as usize / 8..)?.first_chunk()?);
    Some(word << (bit % 8) >> (64 - MAGIC_BITS))
}
