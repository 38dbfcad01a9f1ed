//! The Mersenne Twister, MT19937, seeded and read as Commons Math does for Spark.

const SIZE: usize = 624;

#[derive(Debug)]
pub(crate) struct Twister {
    state: Vec<u32>,
    next: usize,
}

impl Twister {
    pub fn new(seed: i64) -> Self {
        let (key, spread) = ([(seed >> 32) as u32, seed as u32], |word: u32| word ^ word >> 30);
        let mut state = vec![19_650_218];
        for at in 1..SIZE {
            state.push(spread(state[at - 1]).wrapping_mul(1_812_433_253).wrapping_add(at as u32));
        }
        for (step, at) in (1..SIZE).cycle().take(2 * SIZE - 1).enumerate() {
            let (factor, term) = match step {
                ..SIZE => (1_664_525, key[step % 2].wrapping_add(step as u32 % 2)),
                _ => (1_566_083_941, (at as u32).wrapping_neg()),
            };
            state[at] = (state[at] ^ spread(state[at - 1]).wrapping_mul(factor)).wrapping_add(term);
            if at == SIZE - 1 {
                state[0] = state[at];
            }
        }
        state[0] = 1 << 31;
        Self { state, next: 0 }
    }

    /// A number from 0 up to `bound`, which is below 2^31.
    pub fn below(&mut self, bound: usize) -> usize {
        loop {
            let bits = self.word() as usize >> 1;
            if bound.is_power_of_two() {
                return (bound * bits) >> 31;
            } else if bits - bits % bound + bound <= 1 << 31 {
                return bits % bound;
            }
        }
    }

    pub fn word(&mut self) -> u32 {
        let (at, after) = (self.next, (self.next + 1) % SIZE);
        let joined = self.state[at] & 1 << 31 | self.state[after] & !(1 << 31);
        let mut word = self.state[(at + 397) % SIZE] ^ joined >> 1 ^ ((joined & 1) * 0x9908_b0df);
        (self.state[at], self.next) = (word, after);
        word ^= word >> 11;
        word ^= word << 7 & 0x9d2c_5680;
        word ^= word << 15 & 0xefc6_0000;
        word ^ word >> 18
    }
}
