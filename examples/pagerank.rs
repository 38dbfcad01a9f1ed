//! The ten highest-ranked pages of a file of `source target` lines: `cargo run --release --example pagerank -- links.txt`.
//!
//! Set `MASTER='local-cluster[2,1,1024]'` to run it on executor processes.

use firesteel::Error;

fn main() -> firesteel::Result<()> {
    firesteel::run(|sc| {
        let file = std::env::args().nth(1).ok_or(Error::Invalid("usage: pagerank LINKS".into()))?;
        let links = sc
            .text_file(&file)
            .flat_map(|line| line.split_once(' ').map(|(source, target)| (source.to_owned(), target.to_owned())))
            .group_by_key()
            .cache();
        // The links and the ranks stay partitioned alike, so each round shuffles only the shares.
        let mut ranks = links.map_values(|_| 1.0);
        for _ in 0..10 {
            let shares = links.join(&ranks).values().flat_map(|(targets, rank)| {
                let share = rank / targets.len() as f64;
                targets.into_iter().map(move |target| (target, share))
            });
            ranks = shares.reduce_by_key(|a, b| a + b).map_values(|sum| 0.15 + 0.85 * sum);
        }
        for (page, rank) in ranks.take_ordered_by(10, |a, b| b.1.total_cmp(&a.1))? {
            println!("{page} {rank:.4}");
        }
        Ok(())
    })
}
