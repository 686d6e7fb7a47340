//! Tunes a kernel of your own, here a matrix transposition, and remembers the result.
//!
//! `cargo run --release --example tune_kernel`

use std::time::Duration;

use tilewise::tune::{
    self, Axis, Cache, Choice, Configuration, Failure, Key, SearchSpace, Tunable,
};

const ORDER: usize = 1024;

fn main() -> Result<(), Failure> {
    let choice = run(&Cache::for_user())?;
    println!(
        "{}: {:.1}× the default",
        choice.configuration(),
        choice.speedup().unwrap_or(1.0)
    );
    Ok(())
}

pub(crate) fn run(cache: &Cache) -> Result<Choice, Failure> {
    let key = Key::new("example-transpose").with("size", tune::size_class(&[ORDER, ORDER]));
    if let Some(known) = cache.get(&key) {
        return Ok(known);
    }
    let input = (0..ORDER * ORDER).map(|_| fastrand::f32()).collect();
    let mut problem = Transposition {
        input,
        output: vec![0.0; ORDER * ORDER],
    };
    let report = tune::tuner()
        .with_time(Duration::from_secs(1))
        .run(&mut problem);
    let best = report
        .best()
        .ok_or("no configuration gave the right answer")?;
    cache.insert(key, best.clone())?;
    Ok(best.clone())
}

/// The kernel's parameters.
struct Blocking {
    block: [usize; 2],
    reads_in_order: bool,
}

fn transpose(output: &mut [f32], input: &[f32], blocking: &Blocking) {
    let [height, width] = blocking.block;
    for top in (0..ORDER).step_by(height) {
        for left in (0..ORDER).step_by(width) {
            for i in top..top + height {
                for j in left..left + width {
                    let (row, column) = if blocking.reads_in_order {
                        (i, j)
                    } else {
                        (j, i)
                    };
                    output[column * ORDER + row] = input[row * ORDER + column];
                }
            }
        }
    }
}

struct Transposition {
    input: Vec<f32>,
    output: Vec<f32>,
}

impl Tunable for Transposition {
    type Kernel = Blocking;

    fn space(&self) -> SearchSpace {
        let sides = [4, 8, 16, 32, 64, 128];
        let work_group_sizes = sides
            .into_iter()
            .flat_map(|m| sides.map(|n| [m, n, 1]))
            .collect();
        SearchSpace {
            work_group_sizes,
            ..SearchSpace::default()
        }
    }

    fn axes(&self) -> Vec<Axis> {
        vec![Axis::new("in_order", ["reads", "writes"])]
    }

    /// A block that does not fit the first-level cache is not worth trying.
    fn admits(&self, configuration: &Configuration) -> bool {
        configuration
            .work_group_size()
            .is_some_and(|[m, n, _]| m * n * size_of::<f32>() <= 16 << 10)
    }

    fn prepare(&mut self, configuration: &Configuration) -> Result<Blocking, Failure> {
        let [height, width, _] = configuration.work_group_size().unwrap_or([ORDER, ORDER, 1]);
        Ok(Blocking {
            block: [height, width],
            reads_in_order: configuration.name("in_order") != Some("writes"),
        })
    }

    fn poison(&mut self) -> Result<(), Failure> {
        self.output.fill(f32::NAN);
        Ok(())
    }

    fn run(&mut self, blocking: &mut Blocking) -> Result<(), Failure> {
        transpose(&mut self.output, &self.input, blocking);
        Ok(())
    }

    fn is_right(&mut self) -> Result<bool, Failure> {
        Ok((0..ORDER * ORDER)
            .all(|at| self.output[at] == self.input[at % ORDER * ORDER + at / ORDER]))
    }
}
