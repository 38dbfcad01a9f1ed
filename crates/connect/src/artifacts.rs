//! The blobs that `createDataFrame` uploads once, so that large data is not part of every plan.

use bytes::Bytes;
use firesteel_plan::{Result, SparkError};

use crate::convert::{invalid_plan, required};
use crate::proto::AddArtifactsRequest;
use crate::proto::add_artifacts_request::{ArtifactChunk, Payload};
use crate::proto::add_artifacts_response::ArtifactSummary;
use crate::server::Client;

pub fn add(client: &Client, requests: Vec<AddArtifactsRequest>) -> Result<Vec<ArtifactSummary>> {
    let mut artifacts: Vec<(&String, Vec<&ArtifactChunk>)> = Vec::new();
    for request in &requests {
        match required(&request.payload)? {
            Payload::Batch(batch) => {
                artifacts.extend(batch.artifacts.iter().map(|single| (&single.name, single.data.iter().collect())));
            }
            Payload::BeginChunk(begin) => artifacts.push((&begin.name, begin.initial_chunk.iter().collect())),
            Payload::Chunk(chunk) => artifacts.last_mut().ok_or_else(|| invalid_plan("a stray chunk"))?.1.push(chunk),
        }
    }
    let store = |(name, chunks): (&String, Vec<&ArtifactChunk>)| {
        if !name.starts_with("cache/") {
            return Err(SparkError::unsupported(format!("adding the artifact {name}")));
        }
        let is_crc_successful = chunks.iter().all(|chunk| crc(&chunk.data) == chunk.crc);
        if is_crc_successful {
            let data = chunks.iter().map(|chunk| &chunk.data[..]).collect::<Vec<_>>().concat();
            client.artifacts.lock().insert(name.clone(), data.into());
        }
        Ok(ArtifactSummary { name: name.clone(), is_crc_successful })
    };
    artifacts.into_iter().map(store).collect()
}

pub fn cached(client: &Client, hash: &str) -> Result<Bytes> {
    let found = client.artifacts.lock().get(&format!("cache/{hash}")).cloned();
    found.ok_or_else(|| invalid_plan("data that was not uploaded in this session"))
}

fn crc(data: &[u8]) -> i64 {
    let mut crc = flate2::Crc::new();
    crc.update(data);
    crc.sum().into()
}
