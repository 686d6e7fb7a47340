//! Tuning a context's products.

use tilewise_sparse::dispatch::{DispatchError, DispatchKey, MatmulOptions, Operand, Product};

use super::Context;
use super::product::retyped;
use crate::Result;
use crate::tune::{self, Cache, Problem, Tuned, Tuner};

impl Context {
    /// Searches for the fastest way to multiply operands like these on the context's
    /// [`device`](Self::device), and keeps it in the [cache](Self::tuning_cache). Later products of
    /// the same class use it, unless they name a kernel.
    ///
    /// Only the shapes, layouts and patterns of the operands matter, and the precision of `options`.
    ///
    /// # Errors
    /// If the operands are not in host memory, cannot be multiplied, or are batches or
    /// narrow weights.
    pub fn tune(
        &mut self,
        a: &dyn Operand,
        b: &dyn Operand,
        options: MatmulOptions<'_>,
        tuner: Tuner<'_>,
    ) -> Result<Tuned> {
        self.tune_for([a, b], options, tuner, false)
    }

    /// Like [`tune`](Self::tune), for the runs of a [`plan`](Self::plan). It differs only where one
    /// operand is sparse, since a plan can afford to convert that operand to another layout.
    ///
    /// # Errors
    /// As for `tune`.
    pub fn tune_plan(
        &mut self,
        a: &dyn Operand,
        b: &dyn Operand,
        options: MatmulOptions<'_>,
        tuner: Tuner<'_>,
    ) -> Result<Tuned> {
        self.tune_for([a, b], options, tuner, true)
    }

    /// The tuned choices that products follow.
    pub fn tuning_cache(&self) -> &Cache {
        &self.shared.placement.cache
    }

    fn tune_for(
        &mut self,
        [a, b]: [&dyn Operand; 2],
        options: MatmulOptions<'_>,
        tuner: Tuner<'_>,
        is_planned: bool,
    ) -> Result<Tuned> {
        if let Some([a, b]) = &retyped(a, b) {
            return self.tune_for([a, b], options, tuner, is_planned);
        }
        let product = Product::new(a, b, MatmulOptions::new().with_precision(options.precision))?;
        let problem = Problem::new(&product, is_planned).ok_or_else(|| {
            DispatchError::wrong_operand(
                "two matrices of one type to tune",
                "a batch or narrow weights",
            )
        })?;

        let placement = &self.shared.placement;
        let target = placement.target(placement.backend());
        let gpu = (!target.is_cpu).then_some(&placement.gpu);
        // Without `BackendSelect` the cache is not consulted, so the default is the shipped one.
        let plain = self.without_modes();
        let report = tune::search(&plain, (gpu, placement.threads), &problem, [a, b], tuner)?;

        let key = problem.key(&target);
        // An interrupted search replaces an earlier result only if it found a greater speed-up.
        let earlier = placement
            .cache
            .get(&key)
            .filter(|_| report.was_interrupted());
        let best = report
            .best()
            .filter(|best| earlier.is_none_or(|earlier| best.speedup() > earlier.speedup()));
        let unsaved = best.and_then(|best| placement.cache.insert(key.clone(), best.clone()).err());
        self.included = self.included | DispatchKey::BACKEND_SELECT;
        Ok(Tuned {
            key,
            report,
            unsaved,
        })
    }
}
