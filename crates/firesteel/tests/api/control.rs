//! Job control, storage and barriers.

use std::time::Duration;

use firesteel::{Error, JobStatus, StorageLevel, TaskContext, capture};

use crate::{on_both_masters, sorted};

#[test]
fn jobs_are_cancelled_by_handle_stage_group_or_tag() {
    on_both_masters(|sc| {
        let endless = sc.parallelize([0u64, 0], 2).flat_map(|start| start..);
        sc.set_job_group(Some("group"));
        sc.add_job_tag("tag").unwrap();
        for how in 0..6 {
            let job = endless.count_async().unwrap();
            assert!(job.wait_timeout(Duration::from_millis(5)).is_none());
            let info = sc.jobs().pop().unwrap();
            assert_eq!((info.status, sc.stage(info.stages[0]).unwrap().tasks), (JobStatus::Running, 2));
            match how {
                0 => job.cancel(),
                1 => sc.cancel_job(job.id()),
                2 => sc.cancel_stage(info.stages[0]),
                3 => sc.cancel_job_group("group"),
                4 => sc.cancel_jobs_with_tag("tag"),
                _ => sc.cancel_all_jobs(),
            }
            assert!(matches!(job.wait(), Err(Error::Cancelled)));
        }
        assert!(sc.add_job_tag("a,b").is_err());
        // It needs both slots.
        let met = sc.parallelize([1, 2], 2).barrier_map_partitions(|mut records| {
            TaskContext::current().unwrap().all_gather(&records.next().unwrap().to_string()).unwrap()
        });
        assert_eq!(met.collect().unwrap(), ["1", "2", "1", "2"]);
    });
}

#[test]
fn checkpoints_replace_the_lineage() {
    on_both_masters(|sc| {
        let (folder, seen) = (tempfile::tempdir().unwrap(), sc.accumulator(0));
        let make = || sc.parallelize(0..6, 3).repartition(2).map(capture!([seen], |n| (seen.add(1), n).1));
        let (reliable, local) = (make(), make().local_checkpoint());
        assert!(reliable.checkpoint().unwrap_err().to_string().contains("checkpoint directory has not been set"));
        sc.set_checkpoint_dir(folder.path().to_str().unwrap()).unwrap();
        reliable.checkpoint().unwrap();
        for rdd in [reliable, local] {
            assert!(!rdd.is_checkpointed() && rdd.to_debug_string().unwrap().contains("parallelize"));
            assert_eq!([rdd.sum().unwrap(), rdd.sum().unwrap()], [15, 15]);
            assert!(rdd.is_checkpointed() && !rdd.to_debug_string().unwrap().contains("parallelize"));
        }
        assert_eq!(seen.value().unwrap(), 12);
    });
}

#[test]
fn a_persisted_rdd_goes_with_its_last_user() {
    on_both_masters(|sc| {
        let rdd = sc.parallelize(0..6, 3).persist(StorageLevel { replication: 2, ..StorageLevel::MEMORY_AND_DISK_SER });
        let (id, child) = (rdd.id().unwrap(), rdd.map(|n| n + 1));
        drop(rdd);
        assert_eq!((child.max().unwrap(), child.min().unwrap(), sc.persistent_rdds()), (Some(6), Some(1), vec![id]));
        drop(child);
        assert_eq!(sc.persistent_rdds(), [0u64; 0]);
    });
}

#[test]
fn files_reach_tasks_and_round_trip() {
    on_both_masters(|sc| {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name).to_string_lossy().into_owned();
        std::fs::write(path("added"), "abcd").unwrap();
        sc.add_file(path("added")).unwrap();
        let read =
            |()| std::fs::read_to_string(TaskContext::current().unwrap().files_directory().join("added")).unwrap();
        assert_eq!(sc.parallelize([()], 1).map(read).collect().unwrap(), ["abcd"]);

        let url = format!("file:{}", path("added"));
        assert_eq!(sc.whole_text_files(&path("added")).collect().unwrap(), [(url.clone(), "abcd".into())]);
        assert_eq!(sc.binary_files(&path("added")).collect().unwrap(), [(url, b"abcd".into())]);
        assert_eq!(sc.binary_records(&path("added"), 2).collect().unwrap(), [b"ab", b"cd"]);

        let records: Vec<_> = (0..5000u32).map(|n| (n, n.to_string())).collect();
        sc.parallelize(records.clone(), 3).save_as_object_file(&path("objects")).unwrap();
        assert_eq!(sc.object_file::<(u32, String)>(&path("objects")).collect().unwrap(), records);
    });
}

#[test]
fn samples_and_summaries() {
    on_both_masters(|sc| {
        let numbers = sc.parallelize(0..10_000u32, 20);
        let is_near = |count: u64, expected: u64| count.abs_diff(expected) < expected / 10;
        assert!(is_near(numbers.sample(false, 0.3, 1).count().unwrap(), 3000));
        assert!(is_near(numbers.sample(true, 2.5, 1).count().unwrap(), 25_000));
        assert!(is_near(numbers.map(|n| n / 2).count_approx_distinct(0.02).unwrap(), 5000));
        let by_parity = numbers.key_by(|n| n % 2).sample_by_key(false, &[(1, 1.0)].into(), 1);
        assert_eq!(by_parity.count_by_key().unwrap(), [(1, 5000)].into());
        let splits = numbers.random_split(&[1.0, 3.0], 7);
        assert!(is_near(splits[0].count().unwrap(), 2500));
        assert_eq!(sorted(sc.union(&splits).collect().unwrap()), Vec::from_iter(0..10_000));
        assert_eq!(sorted(numbers.filter(|n| *n < 5).take_sample(false, 9, 3).unwrap()), [0, 1, 2, 3, 4]);
        assert!(numbers.sample(false, -1.0, 1).count().is_err());

        assert_eq!(numbers.tree_aggregate(0, |sum, n| sum + n, |a, b| a + b, 3).unwrap(), 49_995_000);
        assert_eq!(numbers.map(f64::from).histogram(&[0.0, 10.0, 30.0]).unwrap(), [10, 21]);
        assert_eq!(numbers.map(f64::from).histogram_evenly(2).unwrap(), (vec![0.0, 4999.5, 9999.0], vec![5000, 5000]));
        assert_eq!(numbers.map(f64::from).mean_approx(Duration::MAX).unwrap().value, 4999.5);
        let ends_in_part = sc.parallelize([5, 7, u64::MAX], 3).flat_map(|end| 0..end);
        let estimate = ends_in_part.count_approx(Duration::from_secs(2)).unwrap();
        assert!(estimate.value == 18.0 && estimate.standard_error > 0.0);
        let side = |key| sc.parallelize([(key, key)], 1);
        assert_eq!(side(1).group_with(&[side(2), side(2)]).lookup(&2).unwrap(), [[vec![], vec![2], vec![2]]]);
        assert_eq!(numbers.to_local_iterator().unwrap().nth(1).unwrap().unwrap(), Vec::from_iter(500..1000));
        let (letters, digits) = (sc.parallelize(['a', 'b'], 2), sc.parallelize([1, 2], 2));
        assert_eq!(letters.cartesian(&digits).collect().unwrap(), [('a', 1), ('a', 2), ('b', 1), ('b', 2)]);
        assert_eq!(letters.zip_with_unique_id().zip(&digits).collect().unwrap(), [(('a', 0), 1), (('b', 1), 2)]);
    });
}
