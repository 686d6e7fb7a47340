//! Sets up the linker, and makes the network's weights and the outputs that they must give.
//!
//! The network names the tone in a frame of samples. Its dense layer correlates the frame with
//! four phases of each tone; its pruned layer adds up a tone's phases and subtracts a little of
//! its neighbours'. The expected outputs come from plain loops that share no code with tilewise.

use std::f64::consts::TAU;
use std::path::PathBuf;
use std::{array, env, fs, io};

const SAMPLES: usize = 64;
const TONES: usize = 8;
const PHASES: usize = 4;
const HIDDEN: usize = TONES * PHASES;

const INPUT_ZERO: i32 = 3;
const HIDDEN_ZERO: i32 = -128;
/// Scales are multiples of 2^-SHIFT.
const SHIFT: u8 = 24;
const SCORE_SCALE: i64 = 1 << (SHIFT - 8);

/// A tone at `phase` turns, with a peak of 1.
fn wave(tone: usize, phase: f64) -> [f64; SAMPLES] {
    let cycles = (3 * tone + 2) as f64;
    array::from_fn(|time| (TAU * (cycles * time as f64 / SAMPLES as f64 + phase)).cos())
}

/// A tone, with a weaker one on top.
fn frame(tone: usize) -> [i8; SAMPLES] {
    let (signal, other) = (
        wave(tone, 0.13 * tone as f64),
        wave((tone + 3) % TONES, 0.4),
    );
    array::from_fn(|time| (80.0 * signal[time] + 30.0 * other[time]) as i8 + INPUT_ZERO as i8)
}

fn dot(weights: &[i8], input: &[i8], zero: i32) -> i32 {
    let terms = weights.iter().zip(input);
    terms
        .map(|(&w, &x)| i32::from(w) * (i32::from(x) - zero))
        .sum()
}

fn requantize(sum: i32, scale: i64, zero: i32) -> i8 {
    let scaled = (i64::from(sum) * scale + (1 << (SHIFT - 1))) >> SHIFT;
    (scaled + i64::from(zero)).clamp(-128, 127) as i8
}

fn model() -> String {
    // Each filter has a gain of its own, which its scale undoes.
    let gains: [f64; HIDDEN] = array::from_fn(|unit| 127.0 - unit as f64);
    let filters: [[i8; SAMPLES]; HIDDEN] = array::from_fn(|unit| {
        let filter = wave(unit / PHASES, (unit % PHASES) as f64 / PHASES as f64);
        filter.map(|weight| (gains[unit] * weight).round() as i8)
    });
    let biases = gains.map(|gain| (-100.0 * gain) as i32);
    let scales = gains.map(|gain| (f64::from(1 << SHIFT) / (16.0 * gain)) as i64);
    let votes: [[i8; HIDDEN]; TONES] = array::from_fn(|tone| {
        array::from_fn(|unit| match tone.abs_diff(unit / PHASES) {
            0 => 100,
            1 => -25,
            _ => 0,
        })
    });

    let frames: [_; TONES] = array::from_fn(frame);
    let expected = frames.map(|frame| {
        let hidden: [i8; HIDDEN] = array::from_fn(|unit| {
            let sum = dot(&filters[unit], &frame, INPUT_ZERO) + biases[unit];
            requantize(sum.max(0), scales[unit], HIDDEN_ZERO)
        });
        votes.map(|row| requantize(dot(&row, &hidden, HIDDEN_ZERO), SCORE_SCALE, 0))
    });

    let (mut offsets, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
    for row in votes {
        indices.extend((0..HIDDEN).filter(|&unit| row[unit] != 0));
        values.extend(row.into_iter().filter(|&vote| vote != 0));
        offsets.push(values.len());
    }
    let scale = |scale| format!("FixedScale::new({scale}, {SHIFT}).unwrap()");
    format!(
        "pub const SAMPLES: usize = {SAMPLES};
         pub const HIDDEN: usize = {HIDDEN};
         pub const TONES: usize = {TONES};
         pub const INPUT_ZERO: i8 = {INPUT_ZERO};
         pub const HIDDEN_ZERO: i8 = {HIDDEN_ZERO};
         pub const SCORE_SCALE: FixedScale = {score_scale};
         pub static FILTERS: [[i8; SAMPLES]; HIDDEN] = {filters:?};
         pub static FILTER_BIASES: [i32; HIDDEN] = {biases:?};
         pub static FILTER_SCALES: [FixedScale; HIDDEN] = [{scales}];
         pub static VOTE_OFFSETS: &[u16] = &{offsets:?};
         pub static VOTE_INDICES: &[u16] = &{indices:?};
         pub static VOTE_VALUES: &[i8] = &{values:?};
         pub static FRAMES: [[i8; SAMPLES]; TONES] = {frames:?};
         pub static EXPECTED: [[i8; TONES]; TONES] = {expected:?};",
        score_scale = scale(SCORE_SCALE),
        scales = scales.map(scale).join(", "),
    )
}

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let memory = match cfg!(feature = "heap") {
        true => "memory/large.x",
        false => "memory/small.x",
    };
    fs::copy(memory, folder.join("memory.x"))?;
    println!("cargo::rerun-if-changed={memory}");
    println!("cargo::rustc-link-search={}", folder.display());
    println!("cargo::rustc-link-arg-bins=-Tlink.x");
    fs::write(folder.join("model.rs"), model())
}
