//! Solves `A·x = b` for an unsymmetric sparse `A` by restarted GMRES.
//!
//! `cargo run --release --example gmres -- [DEVICE] [FILE]`
//!
//! The basis stays on the device, as the rows of one array. A step orthogonalises against all of
//! them with two products on a view, and only a column of the Hessenberg matrix leaves the device.

use std::error::Error;

use tilewise::{Array, Context, Coo, Csr, DType, MatmulOptions, Plan, SparseTensor, io};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The steps between restarts.
const RESTART: usize = 30;
const MAX_RESTARTS: usize = 200;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    let a = match arguments.next() {
        Some(file) => io::read(file)?.into_sparse()?,
        None => convection_and_diffusion(60)?,
    };
    let steps = run(&context, &a)?;
    println!("solved in {steps} steps on {}", context.device().name);
    Ok(())
}

/// Solves for the `b` that makes `x` all ones, and returns the steps.
pub(crate) fn run(context: &Context, a: &Csr<f64>) -> Result<usize> {
    let (dtype, tolerance) = match context.supports(DType::F64) {
        true => (DType::F64, 1e-8),
        false => (DType::F32, 1e-4),
    };
    let order = a.shape().0;
    let mut a = context.prepare_left(&context.upload(&context.cast(a, dtype)?)?)?;
    let zeros = || context.zeros([order], dtype);
    let (mut x, mut b, mut residual) = (zeros()?, zeros()?, zeros()?);
    context.fill(&mut x, 1.0)?;
    a.run(&mut b, &x)?;
    context.fill(&mut x, 0.0)?;

    let goal = tolerance * context.to_f64(&context.norm(&b)?)?;
    let (mut basis, mut steps) = (context.zeros([RESTART + 1, order], dtype)?, 0);
    for _ in 0..MAX_RESTARTS {
        context.copy(&mut residual, &b)?;
        a.run_with(&mut residual, &x, subtract())?;
        let size = append(context, &mut basis, 0, &residual)?;
        if size <= goal {
            return Ok(steps);
        }
        let mut problem = LeastSquares::new(size);
        while problem.len() < RESTART && problem.residual() > goal {
            problem.push(step(
                context,
                &mut a,
                &mut basis,
                problem.len(),
                &mut residual,
            )?);
        }
        steps += problem.len();
        let used = basis.view().sliced(0, 0..problem.len())?;
        let weights = context.cast(&problem.solve(), dtype)?;
        context.matmul_into(&mut x, &weights, &used, MatmulOptions::new().with_beta(1.0))?;
    }
    Err("no convergence".into())
}

/// The options of `c = c − a·b`.
fn subtract() -> MatmulOptions<'static> {
    MatmulOptions::new().with_alpha(-1.0).with_beta(1.0)
}

/// Extends the basis beyond its row `last`, and returns the new column of the Hessenberg matrix.
fn step(
    context: &Context,
    a: &mut Plan,
    basis: &mut Array,
    last: usize,
    w: &mut Array,
) -> Result<Vec<f64>> {
    let known = basis.view().sliced(0, 0..last + 1)?;
    a.run(w, &known.select(0, last)?)?;
    // Classical Gram-Schmidt orthogonalises against all rows at once, and is stable if done twice.
    let mut column = context.zeros([last + 1], w.dtype())?;
    for _ in 0..2 {
        let overlaps = context.matmul(&known, w)?;
        context.matmul_into(w, &overlaps, &known, subtract())?;
        context.axpy(&mut column, 1.0, &overlaps)?;
    }
    let mut column: Vec<f64> =
        context.to_vec(&context.cast(&context.download(&column)?, DType::F64)?)?;
    column.push(append(context, basis, last + 1, w)?);
    Ok(column)
}

/// Writes `w`, scaled to a norm of one, to a row of the basis. Returns the norm that it had.
fn append(context: &Context, basis: &mut Array, row: usize, w: &Array) -> Result<f64> {
    let norm = context.norm(w)?;
    context.div_into(&mut basis.view_mut().select(0, row)?, w, &norm)?;
    Ok(context.to_f64(&norm)?)
}

/// The small least-squares problem of one restart cycle. Givens rotations keep its matrix
/// triangular as columns are added.
struct LeastSquares {
    columns: Vec<Vec<f64>>,
    /// The cosine and the sine of each rotation.
    rotations: Vec<[f64; 2]>,
    right_side: Vec<f64>,
}

impl LeastSquares {
    fn new(residual: f64) -> Self {
        Self {
            columns: Vec::new(),
            rotations: Vec::new(),
            right_side: vec![residual],
        }
    }

    fn len(&self) -> usize {
        self.columns.len()
    }

    /// The norm of the residual that the best combination of the basis leaves.
    fn residual(&self) -> f64 {
        self.right_side[self.len()].abs()
    }

    fn push(&mut self, mut column: Vec<f64>) {
        let rotate = |[cos, sin]: [f64; 2], x: &mut [f64]| {
            (x[0], x[1]) = (cos * x[0] + sin * x[1], cos * x[1] - sin * x[0]);
        };
        for (row, &rotation) in self.rotations.iter().enumerate() {
            rotate(rotation, &mut column[row..]);
        }
        let last = self.len();
        let length = column[last].hypot(column[last + 1]);
        let rotation = [column[last] / length, column[last + 1] / length];
        self.right_side.push(0.0);
        rotate(rotation, &mut column[last..]);
        rotate(rotation, &mut self.right_side[last..]);
        self.rotations.push(rotation);
        self.columns.push(column);
    }

    /// The weight of each row of the basis.
    fn solve(mut self) -> Vec<f64> {
        self.right_side.pop();
        for (last, column) in self.columns.iter().enumerate().rev() {
            let (above, rest) = self.right_side.split_at_mut(last);
            rest[0] /= column[last];
            above
                .iter_mut()
                .zip(column)
                .for_each(|(y, entry)| *y -= entry * rest[0]);
        }
        self.right_side
    }
}

/// Five-point diffusion on a square grid, with a flow along its rows.
pub(crate) fn convection_and_diffusion(side: usize) -> Result<Csr<f64>> {
    let order = side * side;
    let along = (0..order)
        .filter(|i| i % side > 0)
        .flat_map(|i| [(i, i - 1, -1.5), (i - 1, i, -0.5)]);
    let across = (side..order).flat_map(|i| [(i, i - side, -1.0), (i - side, i, -1.0)]);
    let entries = along.chain(across).chain((0..order).map(|i| (i, i, 4.0)));
    Ok(Coo::from_triplets((order, order), entries)?.to_csr()?)
}
