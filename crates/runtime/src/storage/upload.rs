//! Streaming one object to a store: in one request if it is small, and otherwise in parts.

use std::io::{self, Write};

use object_store::{MultipartUpload, ObjectStoreExt, PutPayloadMut};
use tokio::task::JoinSet;

use super::remote::{Remote, block_on};

/// S3 takes 10,000 parts, so a file may have 156 GiB.
const PART_BYTES: usize = 16 << 20;
const PARTS_IN_FLIGHT: usize = 4;

/// Dropping it unfinished discards the parts.
pub(super) struct Upload {
    object: Remote,
    buffer: PutPayloadMut,
    size: u64,
    multipart: Option<Box<dyn MultipartUpload>>,
    parts: JoinSet<object_store::Result<()>>,
}

impl Upload {
    pub fn new(object: Remote) -> Self {
        Self { object, buffer: PutPayloadMut::new(), size: 0, multipart: None, parts: JoinSet::new() }
    }

    /// Makes the object exist, and returns its size.
    pub fn finish(mut self) -> io::Result<u64> {
        block_on(self.complete()).map_err(|error| self.object.io_error(error))?;
        Ok(self.size)
    }

    async fn complete(&mut self) -> object_store::Result<()> {
        if self.multipart.is_none() {
            return self.object.store.put(&self.object.key, std::mem::take(&mut self.buffer).freeze()).await.map(drop);
        }
        self.send_part().await?;
        self.wait_for_parts(0).await?;
        if let Some(multipart) = &mut self.multipart {
            multipart.complete().await?;
        }
        self.multipart = None;
        Ok(())
    }

    async fn send_part(&mut self) -> object_store::Result<()> {
        self.wait_for_parts(PARTS_IN_FLIGHT - 1).await?;
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => none.insert(self.object.store.put_multipart(&self.object.key).await?),
        };
        self.parts.spawn(multipart.put_part(std::mem::take(&mut self.buffer).freeze()));
        Ok(())
    }

    async fn wait_for_parts(&mut self, left: usize) -> object_store::Result<()> {
        while self.parts.len() > left {
            self.parts.join_next().await.transpose()?.transpose()?;
        }
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.content_length() == PART_BYTES && !bytes.is_empty() {
            block_on(self.send_part()).map_err(|error| self.object.io_error(error))?;
        }
        // Some stores want parts of one size.
        let count = bytes.len().min(PART_BYTES - self.buffer.content_length());
        self.buffer.extend_from_slice(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(multipart) = &mut self.multipart {
            block_on(self.parts.shutdown());
            block_on(multipart.abort()).ok();
        }
    }
}
