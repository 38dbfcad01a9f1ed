//! The JVM's random number generators, for results that depend on their exact output.

/// `java.util.Random`
#[derive(Clone, Debug)]
pub(crate) struct JavaRandom(u64);

impl JavaRandom {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;

    pub fn new(seed: i64) -> Self {
        Self(seed as u64 ^ Self::MULTIPLIER)
    }

    pub fn bits(&mut self, count: u32) -> i64 {
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
        i64::from((self.0 >> (48 - count)) as i32)
    }

    fn long(&mut self) -> i64 {
        (self.bits(32) << 32).wrapping_add(self.bits(32))
    }

    pub fn double(&mut self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / (1u64 << 53) as f64
    }
}

const WORDS: usize = 624;

/// How often a sample with replacement takes each row of a partition. It draws on WELL19937c, as Spark does.
pub struct Poisson {
    mean: f64,
    words: Vec<u32>,
    at: usize,
}

impl Poisson {
    pub fn new(mean: f64, seed: i64, partition: usize) -> Self {
        let mut seeds = JavaRandom::new(seed);
        let seed = (0..=partition).fold(0, |_, _| seeds.long());
        let mut words = vec![(seed >> 32) as u32, seed as u32];
        for at in 2..WORDS {
            let earlier = i64::from(words[at - 2] as i32);
            words.push(1_812_433_253i64.wrapping_mul(earlier ^ earlier >> 30).wrapping_add(at as i64) as u32);
        }
        Self { mean, words, at: 0 }
    }

    fn bits(&mut self, count: u32) -> u64 {
        let [own, a, b, c, last, before] = [0, 70, 179, 449, WORDS - 1, WORDS - 2].map(|step| (self.at + step) % WORDS);
        let words = &mut self.words;
        let joined = words[last] & 1 << 31 | words[before] & u32::MAX >> 1;
        let first = words[own] ^ words[own] << 25 ^ words[a] ^ words[a] >> 27;
        let second = words[b] >> 9 ^ words[c] ^ words[c] >> 1;
        let both = first ^ second;
        let mut word = joined ^ first ^ first << 9 ^ second ^ second << 21 ^ both ^ both >> 21;
        (words[own], words[last], self.at) = (both, word, last);
        word ^= word << 7 & 0xe46e_1700;
        word ^= word << 15 & 0x9b86_8000;
        u64::from(word >> (32 - count))
    }

    /// Knuth's method, on parts of the mean that are too small for its product to underflow.
    pub fn draw(&mut self) -> usize {
        let (parts, mut count) = ((self.mean / 40.0).ceil(), 0);
        let least = (-self.mean / parts).exp();
        for _ in 0..parts as u64 {
            let mut product = 1.0;
            loop {
                product *= (self.bits(26) << 26 | self.bits(26)) as f64 / (1u64 << 52) as f64;
                if product < least {
                    break;
                }
                count += 1;
            }
        }
        count
    }
}
