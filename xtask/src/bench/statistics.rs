//! What the suites make of their samples.

/// The middle sample by `key`; of two, the lesser. There must be some.
pub(super) fn median_by<T>(mut samples: Vec<T>, key: impl Fn(&T) -> f64) -> T {
    samples.sort_by(|left, right| key(left).total_cmp(&key(right)));
    samples.swap_remove((samples.len() - 1) / 2)
}

pub(super) fn median(samples: Vec<f64>) -> f64 {
    median_by(samples, |&sample| sample)
}

pub(super) fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}
