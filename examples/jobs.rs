//! The RDD jobs of `benches/jobs.py`, written as `benches/Jobs.scala` writes them:
//! `cargo run --release --example jobs -- DATA_DIR [JOB ...]`.

use std::cmp::Reverse;
use std::time::Instant;

use firesteel::{Error, Result, SparkContext, capture};

const PARTITIONS: usize = 4;

fn numbers<T: std::str::FromStr>(line: &str) -> impl Iterator<Item = T> {
    line.split(' ').filter_map(|field| field.parse().ok())
}

fn wordcount(sc: &SparkContext, data: &str) -> Result<String> {
    let lines = sc.text_file_split(&format!("{data}/text.txt"), PARTITIONS);
    let words = lines.flat_map(|line| line.split(' ').map(str::to_owned).collect::<Vec<_>>());
    let counts = words.map(|word| (word, 1u64)).reduce_by_key(|a, b| a + b);
    let top = counts.take_ordered_by(3, |a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)))?;
    Ok(list(top.iter().map(|(word, count)| format!("[{word:?}, {count}]"))))
}

fn pagerank(sc: &SparkContext, data: &str) -> Result<String> {
    let edges = sc.text_file_split(&format!("{data}/edges.txt"), PARTITIONS).flat_map(|line| {
        let mut nodes = numbers::<i64>(&line);
        nodes.next().zip(nodes.next())
    });
    let links = edges.shuffle_partitions(PARTITIONS).group_by_key().cache();
    let mut ranks = links.map_values(|_| 1.0);
    for _ in 0..10 {
        let shares = links.join(&ranks).values().flat_map(|(targets, rank)| {
            let share = rank / targets.len() as f64;
            targets.into_iter().map(move |target| (target, share))
        });
        ranks = shares.reduce_by_key(|a, b| a + b).map_values(|rank| 0.15 + 0.85 * rank);
    }
    let top = ranks.take_ordered_by(3, |a, b| b.1.total_cmp(&a.1))?;
    Ok(list(top.iter().map(|(node, rank)| format!("[{node}, {rank:.4}]"))))
}

fn sort(sc: &SparkContext, data: &str) -> Result<String> {
    let lines = sc.text_file_split(&format!("{data}/text.txt"), PARTITIONS);
    let pairs = lines.map(|line| (line.len(), line)).map(|(length, line)| (line, length));
    let found = pairs.sort_by_key(true).zip_with_index().filter(|(_, index)| *index == 1000).collect()?;
    Ok(list(found.iter().map(|((line, length), index)| format!("[[{line:?}, {length}], {index}]"))))
}

fn join(sc: &SparkContext, data: &str) -> Result<String> {
    let lines = sc.text_file_split(&format!("{data}/events.csv"), PARTITIONS).filter(|line| !line.starts_with('i'));
    let rows = lines.map(|line| line.split(',').map(str::to_owned).collect::<Vec<_>>());
    let days = rows.map(|row| (row[1].clone(), row[4].clone())).distinct();
    let visits = rows.map(|row| (row[1].clone(), 1u64)).reduce_by_key(|a, b| a + b);
    Ok(days.join(&visits).map(|(_, (_, visits))| visits).sum()?.to_string())
}

fn regression(sc: &SparkContext, data: &str) -> Result<String> {
    let rows =
        sc.text_file_split(&format!("{data}/points.txt"), PARTITIONS).map(|line| numbers(&line).collect::<Vec<f64>>());
    let points = rows.map(|row| (row[0], row[1..].to_vec())).cache();
    let (count, mut weights) = (points.count()? as f64, vec![0.0; 10]);
    for _ in 0..10 {
        let gradients = points.map(capture!([weights], |(label, features)| {
            let dot: f64 = weights.iter().zip(&features).map(|(weight, x)| weight * x).sum();
            let scale = -label / (1.0 + (label * dot).exp());
            features.into_iter().map(|x| x * scale).collect::<Vec<_>>()
        }));
        let total = gradients.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a + b).collect())?.unwrap_or_default();
        weights = weights.iter().zip(total).map(|(weight, gradient)| weight - gradient / count).collect();
    }
    Ok(format!("{:.5}", weights.iter().sum::<f64>()))
}

fn small_jobs(sc: &SparkContext, _: &str) -> Result<String> {
    let numbers = sc.parallelize(0..1000u64, PARTITIONS);
    Ok((0..100u64).map(|i| numbers.map(capture!([i], |n| n + i)).sum()).sum::<Result<u64>>()?.to_string())
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

type Job = fn(&SparkContext, &str) -> Result<String>;

const JOBS: [(&str, Job); 6] = [
    ("rdd_wordcount", wordcount),
    ("rdd_pagerank", pagerank),
    ("rdd_sort", sort),
    ("rdd_join", join),
    ("rdd_regression", regression),
    ("rdd_small_jobs", small_jobs),
];

fn main() -> Result<()> {
    firesteel::run(|sc| {
        let arguments: Vec<_> = std::env::args().skip(1).collect();
        let (data, chosen) = arguments.split_first().ok_or(Error::Invalid("usage: jobs DATA_DIR [JOB ...]".into()))?;
        for (name, job) in JOBS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|one| one == name)) {
            let start = Instant::now();
            let answer = job(sc, data)?;
            println!(r#"{{"job": "{name}", "seconds": {:.3}, "answer": {answer}}}"#, start.elapsed().as_secs_f64());
        }
        Ok(())
    })
}
