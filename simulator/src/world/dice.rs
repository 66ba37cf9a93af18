//! The one source of chance. The seed decides all that it gives.

use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, RngCore, SeedableRng};
use std::cell::RefCell;
use std::time::Duration;

thread_local! {
    static RNG: RefCell<Option<SmallRng>> = const { RefCell::new(None) };
}

/// Makes the calling thread the simulator's.
pub fn seed(seed: u64) {
    RNG.set(Some(SmallRng::seed_from_u64(seed)));
}

pub fn is_seeded() -> bool {
    RNG.with_borrow(Option::is_some)
}

fn roll<T>(roll: impl FnOnce(&mut SmallRng) -> T) -> T {
    RNG.with_borrow_mut(|rng| roll(rng.as_mut().expect("this is the simulator's thread")))
}

pub fn chance(probability: f64) -> bool {
    probability > 0.0 && roll(|rng| rng.random_bool(probability))
}

pub fn within<T: SampleUniform>(range: impl SampleRange<T>) -> T {
    roll(|rng| rng.random_range(range))
}

pub fn one_of<T: Clone>(choices: &[T]) -> T {
    roll(|rng| choices.choose(rng)).expect("there is a choice").clone()
}

pub fn weighted<T: Copy>(choices: &[(T, u32)]) -> T {
    roll(|rng| choices.choose_weighted(rng, |choice| choice.1)).expect("a choice has weight").0
}

/// Each order of magnitude in the range is as likely as any other.
pub fn duration(shortest: Duration, longest: Duration) -> Duration {
    shortest.mul_f64(longest.div_duration_f64(shortest).powf(within(0.0..1.0)))
}

pub fn fill(bytes: &mut [u8]) {
    roll(|rng| rng.fill_bytes(bytes));
}
