//! Timing contenders in turn, and summing up.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use tilewise_vulkan::{Device, Sequence};

/// Each contender runs for about this many seconds in each round.
const TURN: f64 = 0.01;
const ROUNDS: usize = 5;

/// Gives the mean seconds of the given number of runs.
pub type Timer<'a> = Box<dyn Fn(u32) -> Result<f64> + 'a>;

pub fn timer(sequence: Sequence) -> Timer<'static> {
    Box::new(move |runs| Ok(sequence.time(runs)?.as_secs_f64()))
}

/// Times queued `work` by the host's clock, up to the end of `wait`.
pub fn clocked<'a>(
    work: impl FnMut() -> Result<()> + 'a,
    wait: impl Fn() -> Result<()> + 'a,
) -> Timer<'a> {
    let work = RefCell::new(work);
    Box::new(move |runs| {
        let start = Instant::now();
        (0..runs).try_for_each(|_| work.borrow_mut()())?;
        wait()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(runs))
    })
}

/// The least of some times, if there are any.
pub fn fastest(seconds: &[f64]) -> Option<f64> {
    seconds.iter().copied().reduce(f64::min)
}

/// Each contender's median seconds, from interleaved rounds after a warm-up.
pub fn race(timers: &[Timer<'_>]) -> Result<Vec<f64>> {
    let warm_up = |timer: &Timer<'_>| timer(1).and_then(|_| timer(1));
    let first: Vec<f64> = timers.iter().map(warm_up).collect::<Result<_>>()?;
    let runs = |contender: usize| (TURN / first[contender]).clamp(1.0, 500.0) as u32;
    medians(timers.len(), ROUNDS, |contender| {
        timers[contender](runs(contender))
    })
}

/// The median of what `time` gives for each of the `contenders`, which take turns for `rounds`.
pub fn medians(
    contenders: usize,
    rounds: usize,
    time: impl Fn(usize) -> Result<f64>,
) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); contenders];
    for _ in 0..rounds {
        for (contender, samples) in samples.iter_mut().enumerate() {
            samples.push(time(contender)?);
        }
    }
    let median =
        |mut samples: Vec<f64>| *samples.select_nth_unstable_by(rounds / 2, f64::total_cmp).1;
    Ok(samples.into_iter().map(median).collect())
}

/// The bytes that a copy within the device reads and writes in a second.
pub fn copy_rate(device: &Device, elements: usize) -> Result<f64> {
    let (x, mut y) = (
        device.upload(&crate::random::<f32>(&[elements], 0)?)?,
        device.allocate([elements])?,
    );
    let copy = timer(device.record(|| device.copy(&mut y, &x))?);
    // An idle GPU takes a while to raise its clocks.
    let start = Instant::now();
    while start.elapsed().as_secs() < 1 {
        copy(10)?;
    }
    let seconds = race(&[copy])?[0];
    Ok(8.0 * elements as f64 / seconds)
}

/// The peers' times over ours, by group.
#[derive(Default)]
pub struct Ratios(BTreeMap<String, Vec<f64>>);

impl Ratios {
    /// Notes a ratio, and returns it with the peer's time as two cells of a table.
    pub fn note(&mut self, group: &str, ours: f64, peer: Option<f64>) -> String {
        let Some(peer) = peer else {
            return "– | –".into();
        };
        self.0.entry(group.into()).or_default().push(peer / ours);
        format!("{:.1} | {:.2}", 1e6 * peer, peer / ours)
    }

    pub fn print(&self) {
        for (group, ratios) in &self.0 {
            let mean =
                (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
            let worst = ratios.iter().copied().fold(f64::INFINITY, f64::min);
            println!("{group}: geometric mean {mean:.2}, worst {worst:.2}");
        }
    }
}
