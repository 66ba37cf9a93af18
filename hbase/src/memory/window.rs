//! How many rows of one call to ask for at once, when nothing but their results tells their size.

/// The results that one call aims to have on their way.
const BYTES_UNDER_WAY: usize = 16 << 20;
/// Each result lets so many more rows start, so the window is wide after one round.
const GROWTH: usize = 16;

#[derive(Default)]
pub struct ReadWindow {
    results: usize,
    largest_bytes: usize,
}

impl ReadWindow {
    /// The rows that start before any result. A read's result can be dropped; an append's cannot.
    pub const FOR_READS: usize = 8;
    pub const FOR_APPENDS: usize = 4;

    pub fn record(&mut self, result_bytes: usize) {
        self.results += 1;
        self.largest_bytes = self.largest_bytes.max(result_bytes);
    }

    pub fn size(&self, first: usize) -> usize {
        (first + GROWTH * self.results).min(BYTES_UNDER_WAY / self.largest_bytes.max(1)).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_results_widen_the_window_and_a_large_one_narrows_it() {
        let mut window = ReadWindow::default();
        let sizes = [1000, 1000, 4 << 20, 1000, 40 << 20].map(|bytes| {
            window.record(bytes);
            window.size(ReadWindow::FOR_READS)
        });
        assert_eq!(sizes, [24, 40, 4, 4, 1]);
    }
}
