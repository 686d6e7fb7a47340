//! The mode that records calls.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use serde_json::json;
use tilewise_sparse::dispatch::{Call, Choice, DispatchError, Stack, Subject, ops};

use super::Settings;

/// A record of the calls of [traced](crate::Context::traced) contexts. It prints as a table, and
/// clones share one record.
///
/// A traced call waits for its GPU, so that its time covers the work and not only the queueing.
///
/// ```
/// use tilewise::{Context, Tensor, Trace};
///
/// let (trace, a) = (Trace::new(), Tensor::filled([64, 64], 1.0f32)?);
/// Context::new()?.traced(&trace).matmul(&a, &a)?;
/// assert_eq!(trace.events()[0].operator, "tilewise::matmul");
/// println!("{trace}");
/// # Ok::<(), tilewise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Trace {
    origin: Instant,
    events: Arc<Mutex<Vec<TraceEvent>>>,
}

/// One call in a [`Trace`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TraceEvent {
    /// The operator's name.
    pub operator: String,
    /// The name of the backend that held the operands.
    pub key: String,
    /// The layout, type and shape of each tensor argument.
    pub operands: Vec<String>,
    /// The devices, fallbacks and kernels that were chosen, in order.
    pub choices: Vec<Choice>,
    /// When the call began, counted from the making of the trace.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// The thread that made it.
    pub thread: ThreadId,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

impl Trace {
    /// An empty record, whose clock starts now.
    pub fn new() -> Self {
        Self {
            origin: Instant::now(),
            events: Arc::default(),
        }
    }

    /// The calls so far, in the order in which they ended.
    pub fn events(&self) -> Vec<TraceEvent> {
        self.lock().clone()
    }

    /// The record in Chrome's trace format, which Perfetto and `chrome://tracing` open.
    pub fn to_chrome_json(&self) -> String {
        let mut threads = Vec::new();
        let microseconds = |time: Duration| time.as_secs_f64() * 1e6;
        let events = self.events().into_iter().map(|event| {
            if !threads.contains(&event.thread) {
                threads.push(event.thread);
            }
            let choices: Vec<_> = event.choices.iter().map(Choice::to_string).collect();
            json!({
                "name": event.operator,
                "cat": event.key,
                "ph": "X",
                "ts": microseconds(event.start),
                "dur": microseconds(event.duration),
                "pid": std::process::id(),
                "tid": threads.iter().position(|&thread| thread == event.thread),
                "args": {
                    "kernel": event.kernel(),
                    "operands": event.operands,
                    "choices": choices,
                    "error": event.error,
                },
            })
        });
        json!({ "traceEvents": events.collect::<Vec<_>>(), "displayTimeUnit": "ms" }).to_string()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<TraceEvent>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for Trace {
    fn default() -> Self {
        Self::new()
    }
}

impl TraceEvent {
    /// The way that the call took, such as `vulkan:0 > cpu fallback > packed`.
    pub fn kernel(&self) -> String {
        let mut steps = vec![self.key.clone()];
        for Choice { subject, name, .. } in &self.choices {
            match subject {
                Subject::Device => steps[0].clone_from(name),
                Subject::Fallback => steps.push(format!("{name} fallback")),
                Subject::Kernel => steps.push(name.clone()),
                _ => {}
            }
        }
        steps.extend(self.error.as_ref().map(|_| "failed".into()));
        steps.join(" > ")
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![["operator", "kernel", "operands", "time"].map(String::from)];
        rows.extend(self.lock().iter().map(|event| {
            let time = format!("{:.1?}", event.duration);
            [
                event.operator.clone(),
                event.kernel(),
                event.operands.join(", "),
                time,
            ]
        }));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let [a, b, c, d] = [0, 1, 2, 3].map(|column| width(column).unwrap_or(0));
        let lines = rows.iter().map(|[operator, kernel, operands, time]| {
            format!("{operator:a$}  {kernel:b$}  {operands:c$}  {time:>d$}")
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

pub(super) fn record(call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
    let settings = call.scope().settings::<Settings>();
    let Some(trace) = settings.and_then(|settings| settings.trace.as_ref()) else {
        return call.redispatch_boxed(stack);
    };
    let mut operands = Vec::new();
    for value in &*stack {
        value.for_each_tensor(&mut |tensor| operands.push(format!("{tensor:?}")));
    }
    let choices = RefCell::new(Vec::new());
    let hear = |choice: Choice| {
        call.scope().report(|| choice.clone());
        choices.borrow_mut().push(choice);
    };
    let (keys, start) = (call.keys_below(), Instant::now());
    let backend = keys.backend().map(|backend| backend.dense());
    let outcome = call
        .operator()
        .redispatch_boxed(&call.scope().observed_by(&hear), keys, stack);
    let outcome = outcome.and_then(|()| match backend {
        Some(backend) => ops::SYNCHRONIZE.call_from(call, backend, ()),
        None => Ok(()),
    });
    let duration = start.elapsed();
    let event = TraceEvent {
        operator: call.operator().name().into(),
        key: backend.map_or("catch-all".into(), |key| call.dispatcher().key_name(key)),
        operands,
        choices: choices.take(),
        start: start - trace.origin,
        duration,
        thread: thread::current().id(),
        error: outcome.as_ref().err().map(DispatchError::to_string),
    };
    trace.lock().push(event);
    outcome
}
