//! Random graphs and jobs under random faults. `FIRESTEEL_SEEDS` sets how many seeds run.

use fastrand::Rng;
use firesteel_scheduler::*;

use crate::cluster::Cluster;

fn add_random_rdd(cluster: &mut Cluster, rng: &mut Rng) {
    let (count, cached) = (cluster.rdds.len() as u64, rng.u8(..4) == 0);
    let (a, b) = (RddId(rng.u64(..count)), RddId(rng.u64(..count)));
    let (in_a, in_b, fresh) = (cluster.partitions(a), cluster.partitions(b), rng.usize(1..6));
    let (partitions, dependencies) = match rng.u8(..7) {
        6 if in_a <= 2 => {
            let barrier = cluster.barrier(a);
            (fresh, vec![cluster.shuffle(barrier)])
        }
        0 => (fresh - 1, vec![]),
        1 => (in_a, vec![Dependency::Narrow(a, Narrow::OneToOne)]),
        2 => {
            let (first, second) = (Narrow::Range(0..in_a), Narrow::Range(in_a..in_a + in_b));
            (in_a + in_b, vec![Dependency::Narrow(a, first), Dependency::Narrow(b, second)])
        }
        3 => (1, vec![Dependency::Narrow(a, Narrow::Explicit(vec![(0..in_a).collect()]))]),
        4 => (in_a, vec![Dependency::Narrow(a, Narrow::OneToOne), cluster.shuffle(b)]),
        _ => (fresh, vec![cluster.shuffle(a), cluster.shuffle(b)]),
    };
    cluster.rdd(partitions, dependencies, cached);
}

fn simulate(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let mut cluster = Cluster::new(rng.usize(2..5), rng.usize(1..4), u32::MAX);
    cluster.send(Event::PoolCreated(Pool { weight: 2, min_share: 1, is_fair: true }));
    cluster.rdd(3, vec![], false);
    (0..rng.usize(2..14)).for_each(|_| add_random_rdd(&mut cluster, rng));
    let (mut unnoticed, mut cancelled) = (Vec::new(), Vec::new());

    for _ in 0..300 {
        let executor = rng.choice(cluster.executors.keys().copied()).unwrap();
        let rdd = RddId(rng.u64(..cluster.rdds.len() as u64));
        cluster.pool = rng.usize(..2);
        match rng.u8(..60) {
            0..3 => _ = cluster.collect(rdd),
            3 => _ = cluster.submit(Goal::Partitions(rdd, (0..cluster.partitions(rdd)).step_by(2).collect())),
            4 => {
                let Dependency::Shuffle(shuffle) = cluster.shuffle(rdd) else { unreachable!() };
                cluster.submit(Goal::Shuffle(shuffle));
            }
            5 if !cluster.jobs.is_empty() => {
                let job = JobId(rng.u64(..cluster.jobs.len() as u64));
                cancelled.push(job);
                cluster.send(Event::JobCancelled(job));
            }
            6 => {
                cluster.crash(executor);
                cluster.add_executor(rng.usize(1..4));
                unnoticed.push(executor);
            }
            7..10 => unnoticed.pop().into_iter().for_each(|executor| cluster.lose(executor)),
            10 => _ = cluster.executors.get_mut(&executor).unwrap().map_outputs.pop_first(),
            11 => {
                let evicted = cluster.executors.get_mut(&executor).unwrap().blocks.pop_first();
                if let Some(((rdd, partition), _)) = evicted.filter(|_| rng.bool()) {
                    cluster.send(Event::BlockEvicted(BlockId { rdd, partition }, executor));
                }
            }
            12 => cluster.wait(2),
            step if !cluster.running.is_empty() => {
                let failure = (step < 18).then_some(TaskFailure::Transient("flaky"));
                cluster.end_task(rng.usize(..cluster.running.len()), failure);
            }
            _ => {}
        }
    }

    // The faults stop, and so does the clock: a task that waits for an executor that is gone shows as a hang.
    unnoticed.into_iter().for_each(|executor| cluster.lose(executor));
    for step in 0.. {
        assert!(step < 100_000, "seed {seed} never settles");
        if cluster.running.is_empty() {
            break;
        }
        cluster.end_task(rng.usize(..cluster.running.len()), None);
    }
    for job in (0..cluster.jobs.len() as u64).map(JobId) {
        let outcome = cluster.outcome(job);
        let was_cancelled = cancelled.contains(&job) && outcome == Some(Err(JobFailure::Cancelled));
        let is_refused = matches!(outcome, Some(Err(JobFailure::Aborted { cause: AbortCause::BrokenBarrier, .. })));
        assert!(outcome == Some(Ok(())) || was_cancelled || is_refused, "seed {seed}, job {job}: {outcome:?}");
    }
}

#[test]
fn every_job_ends_with_the_right_answer() {
    let seeds = std::env::var("FIRESTEEL_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(simulate);
}
