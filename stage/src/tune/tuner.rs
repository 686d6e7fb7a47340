//! The search: it times the default, then the strategy's proposals, and last the best few again, in
//! a final.

use alloc::vec::Vec;
use core::fmt;
use core::ops::ControlFlow;
use core::time::Duration;

use fastrand::Rng;

use super::landscape::Landscape;
use super::measure::{Contender, Deadline};
use super::{Choice, Clock, Configuration, Outcome, Progress, Report, Strategy, Trial, Tunable};

/// How many of the fastest candidates are timed against the default in the final.
const FINALISTS: usize = 3;
const ROUNDS: u32 = 9;
/// With fewer rounds than this, the final's timings are less reliable than the search's.
const FEWEST_ROUNDS: usize = 3;
/// How many times as fast as the default a winner must be; a smaller lead is likely to be noise.
const MARGIN: f64 = 1.02;

type Observer<'a> = &'a mut dyn FnMut(Progress<'_>) -> ControlFlow<()>;

/// How to search. Without a budget, every valid configuration is tried.
#[must_use]
pub struct Tuner<'a> {
    clock: Clock<'a>,
    strategy: Strategy,
    seed: u64,
    time: Duration,
    evaluations: usize,
    observer: Option<Observer<'a>>,
}

impl<'a> Tuner<'a> {
    /// A search by the default strategy, which tells the time by `clock`.
    pub fn new(clock: Clock<'a>) -> Self {
        Self {
            clock,
            strategy: Strategy::default(),
            seed: 0,
            time: Duration::MAX,
            evaluations: usize::MAX,
            observer: None,
        }
    }

    /// Searches by this strategy.
    pub fn with_strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Draws random numbers from this seed. The same seed and timings give the same search.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Starts nothing after this much time, so the search overruns it by one evaluation at most.
    pub fn with_time(self, time: Duration) -> Self {
        Self { time, ..self }
    }

    /// Evaluates at most this many candidates. The default is one of them, and is never left out.
    pub fn with_evaluations(self, evaluations: usize) -> Self {
        Self {
            evaluations,
            ..self
        }
    }

    /// Calls `observer` after each evaluation. If it breaks, the search ends with the best so far.
    pub fn with_observer(
        self,
        observer: &'a mut dyn FnMut(Progress<'_>) -> ControlFlow<()>,
    ) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// Searches for the fastest configuration that gives the right answer.
    pub fn run<T: Tunable>(mut self, tunable: &mut T) -> Report {
        let (clock, mut rng) = (self.clock, Rng::with_seed(self.seed));
        let start = clock();
        let deadline = Deadline {
            clock,
            at: start.saturating_add(self.time),
        };
        let default = tunable.default_configuration();
        let mut field = Field {
            trials: Vec::new(),
            leaders: Vec::new(),
            deadline,
        };
        let seconds = field.evaluate(tunable, default.clone());

        let axes = tunable
            .space()
            .into_axes()
            .into_iter()
            .chain(tunable.axes())
            .collect();
        let mut landscape = Landscape::survey(axes, &mut rng, &mut |configuration| {
            (!deadline.has_passed()).then(|| tunable.admits(configuration))
        });
        if let Some(place) = landscape.find(&default) {
            landscape.record(place, seconds);
        }
        let evaluations = self.evaluations.min(1 + landscape.untried().len());
        let mut proposer = self.strategy.proposer();
        let was_interrupted = loop {
            let reserved = field.time_for_final().min(self.time / 4);
            let spent = clock().saturating_sub(start).saturating_add(reserved);
            let counted = field.trials.len() as f64 / evaluations as f64;
            let done = counted.max(spent.div_duration_f64(self.time)).min(1.0);
            if let (Some(observer), Some(latest)) = (&mut self.observer, field.trials.last())
                && observer(Progress { latest, done }).is_break()
            {
                break true;
            }
            if spent >= self.time || field.trials.len() >= evaluations {
                field.hold_final(tunable);
                break false;
            }
            let place = proposer.propose(&landscape, done, &mut rng);
            let configuration = landscape.configuration(&landscape.untried()[place]);
            landscape.record(place, field.evaluate(tunable, configuration));
        };
        Report {
            best: field.winner(),
            trials: field.trials,
            valid: landscape.valid(),
            invalid: landscape.invalid(),
            was_interrupted,
        }
    }
}

impl fmt::Debug for Tuner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tuner")
            .field("strategy", &self.strategy)
            .field("seed", &self.seed)
            .field("time", &self.time)
            .field("evaluations", &self.evaluations)
            .finish_non_exhaustive()
    }
}

/// The candidates so far.
struct Field<'a, K> {
    trials: Vec<Trial>,
    /// The default, which is trial 0, and the fastest few others.
    leaders: Vec<Contender<K>>,
    deadline: Deadline<'a>,
}

impl<K> Field<'_, K> {
    /// Returns the seconds of one run, if the candidate is right.
    fn evaluate(
        &mut self,
        tunable: &mut impl Tunable<Kernel = K>,
        configuration: Configuration,
    ) -> Option<f64> {
        let best = self.fastest().map_or(f64::INFINITY, Contender::seconds);
        let candidate = (self.trials.len(), &configuration);
        let outcome = match Contender::evaluate(tunable, candidate, best, self.deadline) {
            Ok(contender) => {
                let seconds = contender.seconds();
                self.leaders.push(contender);
                let key = |leader: &Contender<K>| {
                    if leader.trial == 0 {
                        0.0
                    } else {
                        leader.seconds()
                    }
                };
                self.leaders.sort_by(|a, b| key(a).total_cmp(&key(b)));
                self.leaders.truncate(1 + FINALISTS);
                Outcome::Timed(seconds)
            }
            Err(outcome) => outcome,
        };
        self.trials.push(Trial {
            configuration,
            outcome,
        });
        self.trials.last()?.seconds()
    }

    fn fastest(&self) -> Option<&Contender<K>> {
        self.leaders
            .iter()
            .min_by(|a, b| a.seconds().total_cmp(&b.seconds()))
    }

    fn time_for_final(&self) -> Duration {
        let round: Duration = self.leaders.iter().map(|leader| leader.sample_time).sum();
        round.saturating_mul(ROUNDS + 1)
    }

    /// Checks the leaders again, now that they have been reused, and times them in turns, so that
    /// a change in the machine's speed hits all alike.
    fn hold_final(&mut self, tunable: &mut impl Tunable<Kernel = K>) {
        let Self {
            trials,
            leaders,
            deadline,
        } = self;
        let mut round = |step: &mut dyn FnMut(&mut Contender<K>) -> Result<(), Outcome>| {
            let mut is_whole = true;
            leaders.retain_mut(|leader| {
                is_whole &= !deadline.has_passed();
                let result = if is_whole { step(leader) } else { Ok(()) };
                result
                    .map_err(|outcome| trials[leader.trial].outcome = outcome)
                    .is_ok()
            });
            is_whole
        };
        round(&mut |leader| leader.verify(tunable));
        let rounds =
            (0..ROUNDS).take_while(|_| round(&mut |leader| leader.sample(tunable, deadline.clock)));
        if let count @ FEWEST_ROUNDS.. = rounds.count() {
            leaders
                .iter_mut()
                .for_each(|leader| leader.keep_latest(count));
        }
    }

    fn winner(&self) -> Option<Choice> {
        let (fastest, default) = (
            self.fastest()?,
            self.leaders.iter().find(|leader| leader.trial == 0),
        );
        let winner = default
            .filter(|default| default.seconds() < MARGIN * fastest.seconds())
            .unwrap_or(fastest);
        let configuration = self.trials[winner.trial].configuration.clone();
        Some(Choice::new(
            configuration,
            winner.seconds(),
            default.map(Contender::seconds),
        ))
    }
}
