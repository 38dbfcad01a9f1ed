use firesteel::{SparkConf, SparkContext, StorageLevel, capture};

use crate::{on_both_masters, sorted};

#[test]
fn cached_blocks_and_finished_shuffles_are_reused() {
    on_both_masters(|sc| {
        let pid = |_| (std::process::id(), fastrand::u64(..));
        let cached = sc.parallelize(0..6, 6).map(pid).cache();
        let first = cached.collect().unwrap();
        assert_eq!(cached.collect().unwrap(), first);
        let ran_where_cached = cached.map(|(pid, _)| pid == std::process::id()).collect().unwrap();
        assert_eq!(ran_where_cached, [true; 6]);
        cached.unpersist();
        assert_ne!(cached.collect().unwrap(), first);

        let shuffled = cached.group_by_key();
        assert_eq!(shuffled.collect().unwrap(), shuffled.collect().unwrap());
    });
}

#[test]
fn broadcasts_and_captures_reach_the_tasks() {
    on_both_masters(|sc| {
        let (names, suffix) = (sc.broadcast(vec!["zero".to_owned(), "one".to_owned()]), "!");
        let named = sc.parallelize([1usize, 0], 2).map(capture!([names, suffix], |n| format!("{}{suffix}", names[n])));
        drop(names);
        assert_eq!(named.collect().unwrap(), ["one!", "zero!"]);
    });
}

#[test]
fn take_stops_early_and_text_files_round_trip() {
    on_both_masters(|sc| {
        assert_eq!(sc.parallelize([0u64], 1).flat_map(|start| start..).take(3).unwrap(), [0, 1, 2]);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out").to_string_lossy().into_owned();
        sc.parallelize(0..100, 3).save_as_text_file(&path).unwrap();
        assert_eq!(
            sc.text_file(&path).map(|line| line.parse::<i32>().unwrap()).collect().unwrap(),
            Vec::from_iter(0..100)
        );
    });
}

#[test]
fn data_many_times_the_budget_spills_and_is_evicted() {
    let sc = SparkContext::new(SparkConf::new().set_master("local[2]").set("spark.driver.memory", "2m")).unwrap();
    let (count, text) = (40_000u64, |n: u64| format!("{:0>400}", n * 7919 % 20_000));
    for level in [StorageLevel::MEMORY_ONLY, StorageLevel::MEMORY_AND_DISK, StorageLevel::DISK_ONLY] {
        let pairs = sc.parallelize(0..count, 8).map(move |n| (text(n), n)).persist(level);
        assert_eq!([pairs.count().unwrap(), pairs.count().unwrap()], [count, count]);
    }
    let pairs = sc.parallelize(0..count, 2).map(move |n| (text(n), n));
    let mut expected: Vec<_> = (0..count).map(|n| (text(n), n)).collect();
    expected.sort_by(|a, b| b.0.cmp(&a.0));
    assert!(pairs.sort_by_key(false).collect().unwrap() == expected);
    let groups = pairs.group_by_key().values().collect().unwrap();
    assert!(sorted(groups) == (0..count / 2).map(|n| vec![n, n + count / 2]).collect::<Vec<_>>());
    assert_eq!(pairs.reduce_by_key(|a, b| a + b).join(&pairs).count().unwrap(), count);
}
