//! Int8 layers, bit for bit against TensorFlow Lite Micro's interpreter.
//!
//! `xtask/firmware/model/reference.py` records the layers and the interpreter's outputs, and
//! `cargo xtask embedded` runs the interpreter again to check the record.

use bytemuck::{Pod, Zeroable};
use tilewise_core::Channels::PerRow;
use tilewise_core::{Epilogue, FixedScale, MatrixView, MatrixViewMut, Requantization, Rounding};
use tilewise_stage::{GemmOptions, gemm};

const LAYERS: usize = 16;
const ROWS: usize = 16;
const DEPTH: usize = 6;
const INPUTS: usize = 32;

/// Its numbers are little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layer {
    input_zero: i8,
    output_zero: i8,
    least: i8,
    most: i8,
    scales: [[u8; 8]; ROWS],
    biases: [[u8; 4]; ROWS],
    weights: [i8; ROWS * DEPTH],
    inputs: [i8; INPUTS * DEPTH],
    outputs: [i8; INPUTS * ROWS],
}

impl Layer {
    /// How many of the outputs differ from the interpreter's.
    fn differences(&self, rounding: Rounding) -> usize {
        let scales = self
            .scales
            .map(|bytes| FixedScale::from_f64(f64::from_le_bytes(bytes)).unwrap());
        let biases = self.biases.map(i32::from_le_bytes);
        let steps = Requantization::new(PerRow(&scales), self.output_zero)
            .with_rounding(rounding)
            .with_range(self.least..=self.most);
        let epilogue = Epilogue::new()
            .with_zero_points(0, self.input_zero)
            .with_bias(PerRow(&biases))
            .with_requantization(steps);
        let mut outputs = [0i8; INPUTS * ROWS];
        gemm(
            MatrixViewMut::column_major(&mut outputs, ROWS, INPUTS).unwrap(),
            MatrixView::row_major(&self.weights, ROWS, DEPTH).unwrap(),
            MatrixView::column_major(&self.inputs, DEPTH, INPUTS).unwrap(),
            &epilogue,
            GemmOptions::new(),
        )
        .unwrap();
        let pairs = outputs.iter().zip(&self.outputs);
        pairs.filter(|(ours, theirs)| ours != theirs).count()
    }
}

#[test]
fn tflites_rounding_gives_the_interpreters_outputs() {
    let layers: &[Layer; LAYERS] = bytemuck::cast_ref(include_bytes!("tflite-layers.bin"));
    let differences = |rounding| layers.map(|layer| layer.differences(rounding));
    assert_eq!(differences(Rounding::Tflite), [0; LAYERS]);
    let others = differences(Rounding::HalfUp);
    assert!(
        others.iter().sum::<usize>() > 100,
        "the layers cannot tell roundings apart: {others:?}"
    );
}
