//! The parsers of short texts: an error, or a value that prints as text that parses to it again.

use std::fmt::{Debug, Display};
use std::fs;
use std::str::FromStr;

use tilewise::base::Mnk;
use tilewise::dispatch::{Dispatcher, FunctionSchema, Kernel, Scope};
use tilewise::io::Writer;
use tilewise::stage::{GemmPlan, tune::plan_options};
use tilewise::tune::{Cache, Configuration};
use tilewise::{DType, Device};

use crate::{Target, scratch};

pub const SCHEMA: Target = Target {
    check: |input| schema(&String::from_utf8_lossy(input)),
    seeds: || {
        let schemas = [
            "a::b.c(Tensor(a!) x, Tensor?[] y, *, Scalar z=-1.5e3, str s='q\\'') -> (Tensor out, int)",
            "a::b(int[2][] n=[[1, 2]], float? f=None, bool b=True) -> ()",
        ];
        schemas.map(Vec::from).into()
    },
};

/// `FILE:NAME`, the names of devices and types, tuned configurations and the cache that holds them.
pub const SETTINGS: Target = Target {
    check: |input| match input.starts_with(b"{") {
        true => cache(input),
        false => setting(&String::from_utf8_lossy(input)),
    },
    seeds: || {
        let settings = [
            "run-12:30.npz:fc.weight:0",
            "A.MTX.GZ",
            "vulkan:1",
            "bf16",
            "method=packed shared_memory=262144 unroll_factor=6 vector_width=8 work_group_size=192x256x1",
            include_str!("../../../tests/front/fixtures/tuning-1.json"),
        ];
        settings.map(Vec::from).into()
    },
};

fn round_trip<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(
    text: &str,
) -> Result<T, T::Err> {
    let value = text.parse::<T>()?;
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    Ok(value)
}

fn schema(text: &str) {
    let schema = match round_trip::<FunctionSchema>(text) {
        Ok(schema) => schema,
        Err(error) => return assert!((1..=text.chars().count() + 1).contains(&error.column())),
    };
    // A call with no arguments fills in the defaults, which must fit their own types.
    let dispatcher = Dispatcher::new();
    let _schema = dispatcher.register_def(text, "", &[]).unwrap();
    let kernel = Kernel::boxed(|_, _| Ok(()));
    let _kernel = dispatcher
        .register_impl(schema.name(), None, kernel, "")
        .unwrap();
    let operator = dispatcher.find_schema(schema.name()).unwrap();
    if let Err(error) = operator.call_boxed(&Scope::new(), &mut Vec::new()) {
        let problem = error.to_string();
        assert!(
            problem.ends_with("is missing") || problem.contains("result"),
            "{problem}"
        );
    }
}

fn setting(text: &str) {
    let _ = (round_trip::<Device>(text), round_trip::<DType>(text));
    if let Ok(configuration) = round_trip::<Configuration>(text) {
        plan(&configuration);
    }
    // A writer only parses the location and looks at its folder, which is always the scratch one.
    drop(Writer::new(scratch(&text.replace(['/', '\\'], "_"))).map_err(|error| error.to_string()));
}

fn plan(configuration: &Configuration) {
    let size = Mnk::new(70, 90, 110);
    if let Some(options) = plan_options::<f32>(configuration, size) {
        drop(GemmPlan::<f32>::new(size, &options));
    }
}

fn cache(input: &[u8]) {
    fs::write(scratch("tuning.json"), input).unwrap();
    let cache = Cache::open(scratch(""));
    assert!(cache.warning().is_none() || cache.is_empty());
    cache
        .table()
        .values()
        .for_each(|choice| plan(choice.configuration()));
}
