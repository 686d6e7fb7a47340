//! A kernel that only pretends to run, on a clock that moves only when it does.

use std::cell::Cell;
use std::time::Duration;

use tilewise_stage::tune::{Axis, Configuration, Failure, SearchSpace, Tunable};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Behaviour {
    Invalid,
    Fails,
    /// Takes no time, and leaves the output as it was.
    Idle,
    /// Is very fast, and right only on its first run.
    RightOnce,
    /// Takes this many seconds.
    Right(f64),
}

pub(crate) struct Model<'a> {
    axes: Vec<Axis>,
    behaviour: &'a dyn Fn(&Configuration) -> Behaviour,
    now: &'a Cell<Duration>,
    is_output_right: bool,
}

impl<'a> Model<'a> {
    pub(crate) fn new(
        axes: Vec<Axis>,
        behaviour: &'a dyn Fn(&Configuration) -> Behaviour,
        now: &'a Cell<Duration>,
    ) -> Self {
        Self {
            axes,
            behaviour,
            now,
            is_output_right: false,
        }
    }
}

impl Tunable for Model<'_> {
    /// With the number of its runs.
    type Kernel = (Behaviour, u32);

    fn space(&self) -> SearchSpace {
        SearchSpace::default()
    }

    fn axes(&self) -> Vec<Axis> {
        self.axes.clone()
    }

    fn admits(&self, configuration: &Configuration) -> bool {
        !matches!((self.behaviour)(configuration), Behaviour::Invalid)
    }

    fn prepare(&mut self, configuration: &Configuration) -> Result<Self::Kernel, Failure> {
        match (self.behaviour)(configuration) {
            Behaviour::Invalid => panic!("{configuration} should have been pruned"),
            Behaviour::Fails => Err("it does not compile".into()),
            behaviour => Ok((behaviour, 0)),
        }
    }

    fn poison(&mut self) -> Result<(), Failure> {
        self.is_output_right = false;
        Ok(())
    }

    fn run(&mut self, (behaviour, runs): &mut Self::Kernel) -> Result<(), Failure> {
        *runs += 1;
        let seconds = match *behaviour {
            Behaviour::Right(seconds) => seconds,
            Behaviour::RightOnce => 1e-3,
            _ => return Ok(()),
        };
        self.is_output_right = matches!(behaviour, Behaviour::Right(_)) || *runs == 1;
        self.now
            .set(self.now.get() + Duration::from_secs_f64(seconds));
        Ok(())
    }

    fn is_right(&mut self) -> Result<bool, Failure> {
        Ok(self.is_output_right)
    }
}
