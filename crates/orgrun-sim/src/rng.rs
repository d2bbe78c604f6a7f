//! The only source of randomness. It generates only 64-bit numbers, so results do not depend on the
//! platform.

use orgrun::Span;

pub(crate) struct Rng(fastrand::Rng);

impl Rng {
    /// Creates the generator for `stream` of `seed`. Streams are independent, so one actor's
    /// samples do not affect another's.
    pub fn new(seed: u64, stream: u64) -> Self {
        let mut mixer = fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ stream);
        Self(mixer.fork())
    }

    pub fn fork(&mut self) -> Self {
        Self(self.0.fork())
    }

    /// Samples uniformly from `low..=high`.
    pub fn sample_range(&mut self, low: u64, high: u64) -> u64 {
        self.0.u64(low..=high.max(low))
    }

    pub fn sample_index(&mut self, length: usize) -> usize {
        self.sample_range(0, length.saturating_sub(1) as u64) as usize
    }

    pub fn sample_one_in(&mut self, period: u64) -> bool {
        self.sample_range(1, period) == 1
    }

    /// Returns true with a probability of `percent`. With 0, it takes no sample.
    pub fn sample_percent(&mut self, percent: u8) -> bool {
        percent > 0 && self.sample_range(1, 100) <= percent.into()
    }

    pub fn pick_item<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.sample_index(items.len()))
    }

    pub fn pick_from<T: Clone, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.sample_index(N)].clone()
    }

    /// Samples between `low` and `high` percent of `span`. The result is at least 1 ms.
    pub fn sample_fraction(&mut self, span: Span, low: u64, high: u64) -> Span {
        Span(self.sample_range(span.0 * low / 100, span.0 * high / 100).max(1))
    }
}
