//! Hadoop's framing of snappy and LZ4.
//!
//! A block is its size once decompressed, and then one or more chunks, each after its own compressed size. Sizes take
//! four bytes, big-endian. There is no checksum, and nothing marks the end.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use super::invalid;

/// Hadoop decompresses with buffers of 256 KiB, which a chunk must fit even if compression has enlarged it.
pub const BLOCK_SIZE: usize = 128 << 10;

#[derive(Clone, Copy)]
pub enum BlockCodec {
    Snappy,
    Lz4,
}

pub struct BlockReader<R> {
    codec: BlockCodec,
    input: R,
    /// What the block's remaining chunks hold.
    left: usize,
    chunk: Vec<u8>,
    ready: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> BlockReader<R> {
    pub fn new(codec: BlockCodec, input: R) -> Self {
        Self { codec, input, left: 0, chunk: Vec::new(), ready: io::Cursor::default() }
    }

    fn size(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.input.read_exact(&mut bytes)?;
        match &bytes {
            b"\x04\x22\x4d\x18" | b"\xff\x06\0\0" => {
                Err(invalid("its framing is not Hadoop's, so decompress it first"))
            }
            _ => Ok(u32::from_be_bytes(bytes) as usize),
        }
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let size = self.size()?;
        self.chunk.clear();
        if self.input.by_ref().take(size as u64).read_to_end(&mut self.chunk)? < size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        // Neither codec shrinks data more than this, so a damaged size claims little memory.
        let text = self.ready.get_mut();
        text.resize(self.left.min(size * 256), 0);
        let length = match self.codec {
            BlockCodec::Snappy => snap::raw::Decoder::new().decompress(&self.chunk, text).map_err(invalid)?,
            BlockCodec::Lz4 => lz4_flex::block::decompress_into(&self.chunk, text).map_err(invalid)?,
        };
        text.truncate(length);
        self.left -= length;
        self.ready.set_position(0);
        Ok(())
    }
}

impl<R: BufRead> Read for BlockReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            if self.left > 0 {
                self.read_chunk()?;
            } else if self.input.fill_buf()?.is_empty() {
                break;
            } else {
                self.left = self.size()?;
            }
        }
        self.ready.read(out)
    }
}

/// Each write becomes a block of one chunk.
pub struct BlockWriter<W> {
    codec: BlockCodec,
    sink: W,
    is_empty: bool,
}

impl<W: Write> BlockWriter<W> {
    pub fn new(codec: BlockCodec, sink: W) -> Self {
        Self { codec, sink, is_empty: true }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let block = &bytes[..bytes.len().min(BLOCK_SIZE)];
        // Hadoop takes an empty block for the end.
        if !block.is_empty() {
            let chunk = match self.codec {
                BlockCodec::Snappy => snap::raw::Encoder::new().compress_vec(block)?,
                BlockCodec::Lz4 => lz4_flex::block::compress(block),
            };
            self.sink.write_all([block.len(), chunk.len()].map(|size| (size as u32).to_be_bytes()).as_flattened())?;
            self.sink.write_all(&chunk)?;
            self.is_empty = false;
        }
        Ok(block.len())
    }

    pub fn finish(mut self) -> io::Result<W> {
        if self.is_empty {
            self.sink.write_all(&[0; 4])?;
        }
        Ok(self.sink)
    }
}
