//! Softmax, and layer and RMS normalisation.

use tilewise_core::Normalization;

use crate::shader::{self, Arguments};
use crate::tensor::RawView;
use crate::{Device, Error, Result};

const INVOCATIONS: usize = 128;

impl Device {
    /// Writes `function` of each row of `x` to `out`, which has its shape and type, and no gaps.
    pub(crate) fn normalize_raw<'a>(
        &self,
        out: RawView<'a>,
        function: Normalization,
        mut x: RawView<'a>,
        epsilon: f64,
    ) -> Result<()> {
        let [rows, columns] = function.matrix_size(x.shape(), x.dtype)?;
        if x.layout.is_empty() {
            return Ok(());
        }
        let mut work = self.work();
        if !x.layout.is_contiguous() {
            work.copy(out, x)?;
            x = out;
        }
        work.admit(&[out, x])?;
        let lines = Error::check_count("number of rows", x.layout.len() / columns)?;
        let [source, target] = [x, out].map(|view| view.operand([0, columns as isize, 1]));
        let (source, target) = (source?, target?);

        let lanes = columns.div_ceil(4).next_power_of_two().min(INVOCATIONS);
        let code = Normalization::ALL
            .iter()
            .take_while(|&&other| other != function)
            .count();
        let kernel = shader::TENSOR_NORMALIZE
            .kernel(INVOCATIONS)
            .summing(x.dtype)
            .with([code, lanes, source.access(true)?, target.access(true)?]);
        let arguments = Arguments::new()
            .counts([lines, columns, rows])
            .addresses([source.address, target.address])
            .reals(x.dtype, [epsilon.sqrt()]);
        work.launch(&kernel, lines.div_ceil(INVOCATIONS / lanes), arguments)?;
        work.queue()
    }
}
