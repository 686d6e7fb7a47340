//! `tilewise ops`.

use anyhow::Result;
use tilewise::dispatch::Provider;
use tilewise::{Context, Device};

use crate::console;

const PROVIDERS: [(&str, Option<Provider>); 5] = [
    ("kernel", Some(Provider::Kernel)),
    ("catch-all", Some(Provider::CatchAll)),
    ("fallback", Some(Provider::Fallback)),
    ("fallthrough", Some(Provider::Fallthrough)),
    ("nothing", None),
];

pub(crate) fn run() -> Result<()> {
    let context = Context::builder()
        .with_device(Device::Cpu)
        .with_threads(1)
        .build()?;
    let dispatcher = context.dispatcher();
    for name in dispatcher.all_op_names() {
        let operator = dispatcher.find_schema_or_err(&name)?;
        operator.schema().into_iter().try_for_each(console::print)?;
        for (label, provider) in PROVIDERS {
            let keys = dispatcher
                .keys()
                .iter()
                .filter(|&key| operator.provider(key) == provider);
            let keys: Vec<_> = keys.map(|key| dispatcher.key_name(key)).collect();
            if !keys.is_empty() {
                console::print(format_args!("    {label:12} {}", keys.join(", ")))?;
            }
        }
    }
    Ok(())
}
