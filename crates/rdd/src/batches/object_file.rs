//! Spark's object files, which hold PySpark's pickle files too.
//!
//! Each is a Hadoop SequenceFile with no keys, whose values are a `byte[][]` in Java's serialisation. The inner arrays
//! are batches of records in the language's own encoding.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, BufMut, Bytes};
use firesteel_runtime::storage::{self, FileStatus};
use firesteel_runtime::{Batches, Driver, Encoded, Error, RddHandle, Result, capture};

use super::files::read_each;
use super::flatten;
use crate::rdd::derive;

/// The version, the key and value classes, no compression of either kind, and no metadata.
const HEADER: &[u8] = b"SEQ\x06\x21org.apache.hadoop.io.NullWritable\x22org.apache.hadoop.io.BytesWritable\0\0\0\0\0\0";
/// A stream's start, then a new array whose class is described as `[[B`.
const OUTER_ARRAY: &[u8] = b"\xac\xed\0\x05\x75\x72\0\x03[[B\x4b\xfd\x19\x15\x67\x67\xdb\x37\x02\0\0\x78\x70";
/// A new array whose class is described as `[B`, and one that refers back to that description.
const FIRST_ARRAY: &[u8] = b"\x75\x72\0\x02[B\xac\xf3\x17\xf8\x06\x08\x54\xe0\x02\0\0\x78\x70";
const LATER_ARRAY: &[u8] = b"\x75\x71\0\x7e\0\x02";
/// In place of a record's length, it announces the file's marker, at which a reader may start.
const SYNC: i32 = -1;

/// The bytes of an object file for each partition of `payloads`.
pub fn to_object_files(payloads: &RddHandle<Encoded>) -> RddHandle<Encoded> {
    let marker = fastrand::u128(..).to_be_bytes();
    derive(
        payloads,
        "",
        capture!([marker], |payloads, _, _| {
            let (marker, header) = (*marker, Encoded { records: 0, bytes: [HEADER, marker].concat().into() });
            let record = move |payload: Encoded| {
                let value = OUTER_ARRAY.len() + FIRST_ARRAY.len() + 8 + payload.bytes.len();
                let too_large = |_| Error::Invalid("An object file cannot hold a batch of more than 2 GB.".into());
                let (length, mut bytes) = (i32::try_from(value + 4).map_err(too_large)?, Vec::new());
                bytes.put_i32(SYNC);
                bytes.put_slice(&marker);
                [length, 0, length - 4].into_iter().for_each(|number| bytes.put_i32(number));
                bytes.put_slice(OUTER_ARRAY);
                bytes.put_i32(1);
                bytes.put_slice(FIRST_ARRAY);
                bytes.put_i32(payload.bytes.len() as i32);
                bytes.put_slice(&payload.bytes);
                Ok(Encoded { records: payload.records, bytes: bytes.into() })
            };
            Ok(Box::new(std::iter::once(Ok(header)).chain(payloads.map(move |payload| record(payload?)))))
        }),
    )
}

/// The payloads of object files, with one partition for each file.
pub fn object_file(driver: &Driver, patterns: &str) -> Result<RddHandle<Encoded>> {
    let files = storage::list(patterns)?.into_iter().map(|file| vec![file]).collect();
    Ok(read_each(driver, patterns, files, |status: FileStatus| {
        let (mut file, path) = (BufReader::new(storage::File::listed(&status).open_at(0)?), status.path);
        let invalid =
            move |error| Error::Invalid(format!("{path} is not a whole, uncompressed pickle or object file: {error}"));
        let start = read(&mut file, HEADER.len() + 16).map_err(&invalid)?;
        if !start.starts_with(HEADER) {
            return Err(invalid(io::Error::other("its header differs")));
        }
        let records = std::iter::from_fn(move || next_record(&mut file).map_err(&invalid).transpose());
        let batches =
            |payloads: Vec<Bytes>| Box::new(payloads.into_iter().map(|bytes| Ok(Encoded { records: 0, bytes })));
        Ok(flatten(records.map(move |payloads| Ok(batches(payloads?) as Batches<_>))))
    }))
}

fn read(file: &mut impl Read, length: usize) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    if file.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(io::Error::other("it is cut short"));
    }
    Ok(bytes.into())
}

fn next_record(file: &mut impl BufRead) -> io::Result<Option<Vec<Bytes>>> {
    while !file.fill_buf()?.is_empty() {
        match read(file, 4)?.get_i32() {
            SYNC => drop(read(file, 16)?),
            length => {
                let record = read(file, length as u32 as usize + 4)?;
                return payloads(record)
                    .map(Some)
                    .ok_or_else(|| io::Error::other("a record is not an array of batches"));
            }
        }
    }
    Ok(None)
}

/// A record starts with the lengths of its key and its value.
fn payloads(mut record: Bytes) -> Option<Vec<Bytes>> {
    record.try_get_u64().ok()?;
    let mut length_after = |prefix: &[u8], unit: usize| {
        record.starts_with(prefix).then(|| record.advance(prefix.len()))?;
        let length = record.try_get_u32().ok()? as usize;
        (length * unit <= record.len()).then(|| (length, record.split_to(length * unit)))
    };
    let (count, _) = length_after(OUTER_ARRAY, 0)?;
    (0..count).map(|index| Some(length_after(if index == 0 { FIRST_ARRAY } else { LATER_ARRAY }, 1)?.1)).collect()
}
