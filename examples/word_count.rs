//! The ten most common words of some files: `cargo run --release --example word_count -- 'books/*.txt'`.
//!
//! Set `MASTER='local-cluster[2,1,1024]'` to run it on executor processes.

use firesteel::{Error, capture};

fn main() -> firesteel::Result<()> {
    firesteel::run(|sc| {
        let files = std::env::args().nth(1).ok_or(Error::Invalid("usage: word_count FILES".into()))?;
        let shortest = 3;
        let counts = sc
            .text_file(&files)
            .flat_map(|line| line.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>())
            .filter(capture!([shortest], |word| word.len() >= *shortest))
            .map(|word| (word, 1u64))
            .reduce_by_key(|a, b| a + b);
        for (word, count) in counts.take_ordered_by(10, |a, b| (b.1, &a.0).cmp(&(a.1, &b.0)))? {
            println!("{word} {count}");
        }
        Ok(())
    })
}
