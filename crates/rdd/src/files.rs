//! RDDs of files, and of the output of commands.

use std::fmt::{Display, Write};

use firesteel_macros::call_sites;
use firesteel_runtime::storage::{Compression, InvalidText};
use firesteel_runtime::{Batch, Closure, Encoded, Job, RddHandle};

use crate::rdd::derive;
use crate::{Data, Error, Function, Rdd, Result, SparkContext, batches, capture};

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| Error::Internal(error.to_string()))
}

fn lines(block: Encoded) -> Result<Vec<String>> {
    let mut lines = Vec::with_capacity(block.records);
    lines.extend(text(&block.bytes)?.split_terminator('\n').map(str::to_owned));
    Ok(lines)
}

fn path_and_content(block: &Encoded) -> Result<(String, &[u8])> {
    let end = memchr::memchr(0, &block.bytes).unwrap_or(0);
    Ok((text(&block.bytes[..end])?.into(), &block.bytes[end + 1..]))
}

fn convert<A: Batch, B: Batch>(input: &RddHandle<A>, f: impl Fn(A) -> Result<B> + Function) -> RddHandle<B> {
    let f = Closure::new(f);
    derive(
        input,
        "",
        capture!([f], |batches, _, _| {
            let f = f.clone();
            Ok(Box::new(batches.map(move |batch| f(batch?))))
        }),
    )
}

/// In each of these, `patterns` is paths, directories or globs, separated by commas.
#[call_sites(self.driver())]
impl SparkContext {
    fn read<T: Data>(
        &self,
        blocks: Result<RddHandle<Encoded>>,
        f: impl Fn(Encoded) -> Result<Vec<T>> + Function,
    ) -> Rdd<T> {
        Rdd::build(self.driver(), || Ok(convert(&blocks?, f)))
    }

    fn invalid_text(&self) -> InvalidText {
        match self.driver().conf().get("spark.firesteel.sparkDefaults") {
            Some(flag) if flag.trim().eq_ignore_ascii_case("true") => InvalidText::Replace,
            _ => InvalidText::Refuse,
        }
    }

    /// The lines of UTF-8 files, which may be compressed.
    pub fn text_file(&self, patterns: &str) -> Rdd<String> {
        self.text_file_split(patterns, self.default_parallelism())
    }

    /// [`text_file`](Self::text_file), in at least `min_partitions` partitions if the files can be split.
    pub fn text_file_split(&self, patterns: &str, min_partitions: usize) -> Rdd<String> {
        self.read(batches::text_file(self.driver(), patterns, min_partitions, self.invalid_text()), lines)
    }

    /// Each file's URL and text.
    pub fn whole_text_files(&self, patterns: &str) -> Rdd<(String, String)> {
        self.read(
            batches::whole_files(self.driver(), patterns, self.default_parallelism(), Some(self.invalid_text())),
            |block| path_and_content(&block).and_then(|(path, content)| Ok(vec![(path, text(content)?.into())])),
        )
    }

    /// Each file's URL and bytes.
    pub fn binary_files(&self, patterns: &str) -> Rdd<(String, Vec<u8>)> {
        self.read(batches::whole_files(self.driver(), patterns, self.default_parallelism(), None), |block| {
            path_and_content(&block).map(|(path, content)| vec![(path, content.into())])
        })
    }

    /// The records of files in which each has `length` bytes.
    pub fn binary_records(&self, patterns: &str, length: usize) -> Rdd<Vec<u8>> {
        let blocks = batches::binary_records(self.driver(), patterns, length);
        self.read(blocks, capture!([length], |block| Ok(block.bytes.chunks(*length).map(Vec::from).collect())))
    }

    /// What [`Rdd::save_as_object_file`] wrote. The files do not say what type that was, so `T` must be the same.
    pub fn object_file<T: Data>(&self, patterns: &str) -> Rdd<T> {
        self.read(batches::object_file(self.driver(), patterns), |block| Vec::decode(block.bytes))
    }
}

#[call_sites(self.driver)]
impl<T: Data> Rdd<T> {
    /// Writes a new directory with a file for each partition. If the job fails, nothing is written.
    pub fn save_as_object_file(&self, path: &str) -> Result<()> {
        let payloads = convert(self.handle()?, |chunk| Ok(Encoded { records: chunk.len(), bytes: chunk.encode()? }));
        batches::save(&batches::to_object_files(&payloads), path, Compression::None, Job::wait)
    }
}

#[call_sites(self.driver)]
impl<T: Data + Display> Rdd<T> {
    fn as_lines(&self) -> Result<RddHandle<Encoded>> {
        Ok(convert(self.handle()?, |chunk| {
            let mut text = String::new();
            let written = chunk.iter().try_for_each(|record| writeln!(text, "{record}"));
            written.map_err(|_| Error::Invalid("A record's Display implementation failed.".into()))?;
            Ok(Encoded { records: chunk.len(), bytes: text.into() })
        }))
    }

    /// Writes a new directory with a file for each partition and a line for each record. If the job fails, nothing is
    /// written.
    pub fn save_as_text_file(&self, path: &str) -> Result<()> {
        batches::save(&self.as_lines()?, path, Compression::None, Job::wait)
    }

    /// As [`save_as_text_file`](Self::save_as_text_file), with a codec such as `gzip`.
    pub fn save_as_compressed_text_file(&self, path: &str, codec: &str) -> Result<()> {
        batches::save(&self.as_lines()?, path, Compression::named(codec)?, Job::wait)
    }

    /// Sends each partition through a program, a line for each record. The task fails if the program does.
    ///
    /// ```
    /// # firesteel_rdd::run(|sc| {
    /// assert_eq!(sc.parallelize([12, 34], 2).pipe(&["tr", "13", "ac"]).collect()?, ["a2", "c4"]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn pipe(&self, command: &[&str]) -> Rdd<String> {
        let command: Vec<_> = command.iter().map(|&word| word.into()).collect();
        Rdd::build(&self.driver, || Ok(convert(&batches::pipe(&self.as_lines()?, &command, &[], true), lines)))
    }
}
