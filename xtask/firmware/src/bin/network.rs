//! An int8 network of a dense layer and a pruned one, with its weights in flash and no heap.
#![no_std]
#![no_main]

use tilewise_core::Channels::{PerRow, Uniform};
use tilewise_core::{
    Activation, Epilogue, FixedScale, MatrixView, MatrixViewMut, Mnk, Requantization, Serial,
};
use tilewise_sparse::{CsrView, SparseError, spmv};
use tilewise_stage::{GemmError, GemmOptions, gemm, workspace_bytes};

include!(concat!(env!("OUT_DIR"), "/model.rs"));

/// The pruned layer, whose structure is checked at compile time.
static VOTES: CsrView<i8, u16> =
    match CsrView::from_slices((TONES, HIDDEN), VOTE_OFFSETS, VOTE_INDICES, VOTE_VALUES) {
        Ok(votes) => votes,
        Err(_) => panic!("the pruned layer is not a valid CSR matrix"),
    };

/// `hidden = requantize(relu(FILTERS · frame + FILTER_BIASES))`
fn dense_layer(hidden: &mut [i8; HIDDEN], frame: &[i8; SAMPLES]) -> Result<(), GemmError> {
    let mut workspace = [0; workspace_bytes::<i8>(Mnk::new(HIDDEN, 1, SAMPLES))];
    let epilogue = Epilogue::new()
        .with_zero_points(0, INPUT_ZERO)
        .with_bias(PerRow(&FILTER_BIASES))
        .with_activation(Activation::Relu)
        .with_requantization(Requantization::new(PerRow(&FILTER_SCALES), HIDDEN_ZERO));
    gemm(
        MatrixViewMut::column_vector(hidden),
        MatrixView::row_major(FILTERS.as_flattened(), HIDDEN, SAMPLES)?,
        MatrixView::column_vector(frame),
        &epilogue,
        GemmOptions::new().with_workspace(&mut workspace),
    )
}

/// `scores = requantize(VOTES · hidden)`
fn pruned_layer(scores: &mut [i8; TONES], hidden: &[i8; HIDDEN]) -> Result<(), SparseError> {
    let epilogue = Epilogue::new()
        .with_zero_points(0, HIDDEN_ZERO)
        .with_requantization(Requantization::new(Uniform(SCORE_SCALE), 0));
    spmv(scores, &VOTES, hidden, &epilogue, &Serial)
}

fn classify_every_frame() -> Result<(), &'static str> {
    // As with a microphone's, the compiler must not know the samples.
    for (tone, frame) in core::hint::black_box(&FRAMES).iter().enumerate() {
        let (mut hidden, mut scores) = ([0; HIDDEN], [0; TONES]);
        dense_layer(&mut hidden, frame).or(Err("the dense layer was refused"))?;
        pruned_layer(&mut scores, &hidden).or(Err("the pruned layer was refused"))?;
        if scores != EXPECTED[tone] {
            return Err("the scores are not the reference's");
        }
        if (0..TONES).max_by_key(|&candidate| scores[candidate]) != Some(tone) {
            return Err("the wrong tone won");
        }
    }
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::finish(classify_every_frame())
}
