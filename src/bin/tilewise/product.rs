//! What `matmul`, `bench` and `solve` share: their options, and the account of a product.

use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::Result;
use serde_json::{Value, json};
use tilewise::dispatch::{Choice, Subject};
use tilewise::{Array, Context, DType, Device, DeviceInfo, MatmulOptions, Operand, Trace};

use crate::files::{self, Input, Resources, one_of};
use crate::{console, operands};

#[derive(Debug, clap::Args)]
pub(crate) struct Options<Own: clap::Args = Method> {
    /// Where to compute: auto, cpu, vulkan or vulkan:N
    #[arg(long, default_value_t)]
    pub(crate) device: Device,
    /// The operands' type [default: the wider of the files']
    #[arg(long, value_parser = one_of(DType::ALL, DType::name))]
    pub(crate) dtype: Option<DType>,
    #[command(flatten)]
    pub(crate) own: Own,
    /// Fail rather than run on the CPU what the GPU lacks
    #[arg(long)]
    no_fallback: bool,
    #[command(flatten)]
    pub(crate) resources: Resources,
    /// Say which device and kernel were chosen, and why
    #[arg(long)]
    explain: bool,
    /// Check the result against plain arithmetic
    #[arg(long)]
    pub(crate) verify: bool,
    /// Print a table of the calls, and write them to FILE for Perfetto or Chrome
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

// The options that only a product has.
#[derive(Debug, clap::Args)]
pub(crate) struct Method {
    #[command(flatten)]
    form: operands::Form,
    /// Take B as int8 weights, with one of these scales for each column of the product
    #[arg(long, value_name = "FILE", requires = "b", conflicts_with = "dtype")]
    scales: Option<PathBuf>,
    /// Force an algorithm; an unknown name lists the known ones
    #[arg(long, value_name = "NAME", requires = "a")]
    kernel: Option<String>,
}

impl Options {
    pub(crate) fn matmul(&self) -> MatmulOptions<'_> {
        let (options, kernel) = (self.own.form.options(), self.own.kernel.as_deref());
        kernel.map_or(options, |name| options.with_kernel(name))
    }

    pub(crate) fn operands(&self, context: &Context, paths: [&Path; 2]) -> Result<[Array; 2]> {
        let inputs = operands::open(&self.resources, paths, &self.own.form)?;
        for input in &inputs {
            self.keep_trace_from(input.reader.file())?;
        }
        let Method {
            form,
            scales,
            kernel,
        } = &self.own;
        match scales {
            Some(path) => operands::read_scaled(context, inputs, self.open(path)?, form),
            // Most kernels take factors of one type only.
            None => operands::read(context, inputs, form, self.dtype, kernel.is_none()),
        }
    }
}

impl<Own: clap::Args> Options<Own> {
    pub(crate) fn context(&self, device: Device) -> Result<Context> {
        let builder = self.resources.context().with_device(device);
        let context = builder.forbid_fallback(self.no_fallback).build()?;
        context
            .tuning_cache()
            .warning()
            .into_iter()
            .for_each(console::warn);
        Ok(context)
    }

    /// Opens an input, unless the trace would overwrite it.
    pub(crate) fn open(&self, path: &Path) -> Result<Input> {
        let input = self.resources.open(path)?;
        self.keep_trace_from(input.reader.file()).map(|()| input)
    }

    pub(crate) fn keep_trace_from(&self, file: &Path) -> Result<()> {
        files::keep_apart("--trace", self.trace.as_deref(), file)
    }

    /// Runs `work` under the modes that were asked for, and keeps an account of what it chose.
    pub(crate) fn account<R>(
        &self,
        context: &Context,
        trace: &Trace,
        work: impl FnOnce(&Context) -> tilewise::Result<R>,
    ) -> Result<(R, Account)> {
        let (sender, choices) = mpsc::channel();
        let mut context = context.observed(move |choice| drop(sender.send(choice)));
        if self.verify {
            context = context.verified();
        }
        if self.trace.is_some() {
            context = context.traced(trace);
        }
        let result = work(&context)?;
        let mut choices: Vec<_> = choices.try_iter().collect();
        // A plan and its run report the same kernel.
        choices.dedup();
        Ok((result, Account { choices }))
    }

    /// Prints the account if that was asked for, and warns of a fallback in any case.
    pub(crate) fn explain(&self, device: &DeviceInfo, account: &Account) -> Result<()> {
        if let Some(fallback) = account.last(Subject::Fallback) {
            console::warn(format_args!("fallback to the CPU: {}", fallback.reason));
        }
        if let Some(tuning) = account
            .last(Subject::Tuning)
            .filter(|it| it.name == "ignored")
        {
            console::warn(format_args!("a tuned choice is ignored: {}", tuning.reason));
        }
        if !self.explain || self.json {
            return Ok(());
        }
        if account.last(Subject::Device).is_none() {
            console::print(Choice::new(Subject::Device, device.device, &device.name))?;
        }
        account.choices.iter().try_for_each(console::print)
    }

    /// Runs a command, and saves its trace even if it fails: that is when a trace is wanted most.
    pub(crate) fn with_trace<R>(&self, command: impl FnOnce(&Trace) -> Result<R>) -> Result<R> {
        let trace = Trace::new();
        let outcome = command(&trace);
        let Some(path) = self.trace.as_deref().filter(|_| !trace.events().is_empty()) else {
            return outcome;
        };
        let saved = tilewise::io::write_bytes(path, trace.to_chrome_json().as_bytes());
        let result = outcome?;
        match self.json {
            true => console::note(&trace),
            false => console::print(&trace)?,
        }
        saved?;
        Ok(result)
    }
}

/// What was chosen on the way to one product.
pub(crate) struct Account {
    choices: Vec<Choice>,
}

impl Account {
    pub(crate) fn last(&self, subject: Subject) -> Option<&Choice> {
        self.choices
            .iter()
            .rfind(|choice| choice.subject == subject)
    }

    pub(crate) fn kernel(&self) -> &str {
        self.last(Subject::Kernel)
            .map_or("none", |choice| &choice.name)
    }

    /// The device that the product was sent to. Only `auto` can have passed over the context's.
    pub(crate) fn device<'a>(&self, context: &'a Context) -> &'a DeviceInfo {
        match self.last(Subject::Device) {
            Some(choice) if choice.name == Device::Cpu.to_string() => context.cpu(),
            _ => context.device(),
        }
    }

    /// The fields that every report has. `device` names where the arithmetic was done.
    pub(crate) fn json(
        &self,
        context: &Context,
        device: &DeviceInfo,
        [a, b, c]: [&dyn Operand; 3],
    ) -> Value {
        let fell_back = self.last(Subject::Fallback).is_some();
        let device = if fell_back { context.cpu() } else { device };
        let describe = |x: &dyn Operand| json!({ "shape": *x.shape(), "dtype": x.dtype().name(), "sparse": x.is_sparse(), "entries": x.stored() });
        json!({
            "device": device.device.to_string(),
            "device_name": device.name,
            "kernel": self.kernel(),
            "fallback": fell_back,
            "choices": console::names(&self.choices),
            "a": describe(a),
            "b": describe(b),
            "c": describe(c),
        })
    }
}
