//! Random chains of operators, against the same steps on a plain vector.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use firesteel::{Rdd, SparkContext, capture};

use crate::{on_both_masters, sorted};

type Pair = (u8, u32);
type Both = (Rdd<Pair>, Vec<Pair>);

fn source(sc: &SparkContext, rng: &mut Rng) -> Both {
    let pairs: Vec<_> = (0..rng.usize(..40)).map(|_| (rng.u8(..12), rng.u32(..9))).collect();
    (sc.parallelize(pairs.clone(), rng.usize(1..5)), pairs)
}

fn groups(pairs: &[Pair]) -> BTreeMap<u8, Vec<u32>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    pairs.iter().for_each(|&(key, value)| groups.entry(key).or_default().push(value));
    groups
}

fn step((rdd, model): Both, (other, others): Both, rng: &mut Rng) -> Both {
    let (n, by_key) = (rng.usize(1..5), groups(&model).into_iter());
    let matching = |key| others.iter().filter(move |other| other.0 == key).map(|other| other.1);
    let each = model.iter().copied();
    match rng.u8(..15) {
        0 => (
            rdd.map(capture!([n], |(k, v)| ((v as usize % n) as u8, k.into()))),
            each.map(|(k, v)| ((v as usize % n) as u8, k.into())).collect(),
        ),
        1 => (rdd.filter(|(_, v)| v % 3 > 0), each.filter(|(_, v)| v % 3 > 0).collect()),
        2 => (rdd.flat_map_values(|v| 0..v % 3), each.flat_map(|(k, v)| (0..v % 3).map(move |v| (k, v))).collect()),
        3 => (
            rdd.shuffle_partitions(n).reduce_by_key(|a, b| a ^ b),
            by_key.map(|(k, vs)| (k, vs.iter().fold(0, |a, b| a ^ b))).collect(),
        ),
        4 => {
            (rdd.group_by_key().map_values(|vs| vs.len() as u32), by_key.map(|(k, vs)| (k, vs.len() as u32)).collect())
        }
        5 => (
            rdd.join(&other).map_values(|(v, w)| v ^ w),
            each.flat_map(|(k, v)| matching(k).map(move |w| (k, v ^ w))).collect(),
        ),
        6 => (rdd.subtract_by_key(&other), each.filter(|&(k, _)| matching(k).count() == 0).collect()),
        7 => (rdd.union(&other), [&model[..], &others].concat()),
        8 => (rdd.distinct(), each.collect::<BTreeSet<_>>().into_iter().collect()),
        9 => (
            rdd.intersection(&other),
            each.filter(|pair| others.contains(pair)).collect::<BTreeSet<_>>().into_iter().collect(),
        ),
        10 => (rdd.partition_by(n), model),
        11 => (rdd.repartition(n + 1).coalesce(n), model),
        12 => (rdd.cache(), model),
        13 => {
            let ordered = rdd.shuffle_partitions(n).sort_by(|pair| *pair, true);
            assert_eq!(
                ordered.zip_with_index().collect().unwrap(),
                sorted(model.clone()).into_iter().zip(0..).collect::<Vec<_>>()
            );
            (ordered, model)
        }
        _ => {
            let joined = rdd.left_outer_join(&other).map_values(|(v, w)| w.unwrap_or(v));
            (
                joined,
                each.flat_map(|(k, v)| {
                    if matching(k).count() == 0 { vec![(k, v)] } else { matching(k).map(|w| (k, w)).collect() }
                })
                .collect(),
            )
        }
    }
}

#[test]
fn rdds_agree_with_vectors() {
    on_both_masters(|sc| {
        for seed in 0..60 {
            let rng = &mut Rng::with_seed(seed);
            let mut both = source(sc, rng);
            for _ in 0..6 {
                let other = step(source(sc, rng), source(sc, rng), rng);
                both = step(both, other, rng);
            }
            assert_eq!(sorted(both.0.collect().unwrap()), sorted(both.1), "seed {seed}");
        }
    });
}
