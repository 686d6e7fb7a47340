//! The examples, each of which checks its own answer, on every device.
#![expect(dead_code, reason = "each example has a `main`")]
#![allow(clippy::duplicate_mod, reason = "two examples share a solver")]

#[path = "../../examples/conjugate_gradients.rs"]
mod conjugate_gradients;
#[path = "../../examples/feed_forward.rs"]
mod feed_forward;
#[path = "../../examples/gpt2/main.rs"]
mod gpt2;
#[path = "../../examples/graph_convolution.rs"]
mod graph_convolution;
#[path = "../../examples/graphs.rs"]
mod graphs;
#[path = "../../examples/incomplete_cholesky.rs"]
mod incomplete_cholesky;
#[path = "../../examples/multigrid.rs"]
mod multigrid;
#[path = "../../examples/pagerank.rs"]
mod pagerank;
#[path = "../../examples/tune_kernel.rs"]
mod tune_kernel;

use std::path::Path;

use tilewise::tune::Cache;
use tilewise::{Context, DType, Device, WeightFormat};

use crate::support::{Scratch, collection, python, script, skip};

/// On the GPU, a call that would leave it for the CPU is an error.
fn every_device() -> impl Iterator<Item = Context> {
    let on = |device| {
        Context::builder()
            .with_device(device)
            .forbid_fallback(true)
            .build()
    };
    let vulkan = cfg!(feature = "vulkan")
        .then(|| on(Device::Vulkan).map_or_else(|error| skip(&error.to_string()), Some));
    [on(Device::Cpu).unwrap()]
        .into_iter()
        .chain(vulkan.flatten())
}

fn real_matrix(name: &str) -> Option<String> {
    Some(format!(
        "{}/{name}.mtx.gz",
        collection("matrices")?.0.display()
    ))
}

#[test]
fn conjugate_gradients_converge_in_f64_and_by_refining_f32() {
    for context in every_device() {
        for dtype in [DType::F64, DType::F32]
            .into_iter()
            .filter(|&dtype| context.supports(dtype))
        {
            conjugate_gradients::run(&context, None, dtype).unwrap();
        }
    }
}

#[test]
fn conjugate_gradients_take_as_many_iterations_as_scipy() {
    let Some(file) = real_matrix("bcsstk16") else {
        return;
    };
    let Some(expected) = python("cg", &[Path::new(&file)]) else {
        return;
    };
    let expected: usize = expected.trim().parse().unwrap();
    for context in every_device() {
        if context.supports(DType::F64) {
            // The order of the sums differs, and rounding can move the last step.
            let found = conjugate_gradients::run(&context, Some(&file), DType::F64).unwrap();
            assert!(
                found.abs_diff(expected) <= 2,
                "{found} iterations, and SciPy's {expected}"
            );
        }
        conjugate_gradients::run(&context, Some(&file), DType::F32).unwrap();
    }
}

#[test]
fn pagerank_reaches_its_fixed_point() {
    for context in every_device() {
        for file in [None].into_iter().chain(real_matrix("wiki-Vote").map(Some)) {
            pagerank::run(&context, file.as_deref()).unwrap();
        }
    }
}

#[test]
fn graph_convolution_agrees_with_plain_loops() {
    every_device().for_each(|context| drop(graph_convolution::run(&context, None).unwrap()));
}

#[test]
fn graph_algorithms_agree_with_plain_loops() {
    every_device().for_each(|context| drop(graphs::run(&context, None).unwrap()));
    let Some(file) = real_matrix("email-Enron") else {
        return;
    };
    // These are the counts that are published with the graph.
    for context in every_device() {
        let summary = graphs::run(&context, Some(&file)).unwrap();
        assert!(
            summary.starts_with("1065 components and 727044 triangles"),
            "{summary}"
        );
    }
}

#[test]
fn a_stored_zero_is_no_edge() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("path.mtx");
    let text = "%%MatrixMarket matrix coordinate real general\n3 3 2\n2 1 5\n3 2 0\n";
    std::fs::write(&file, text).unwrap();
    for context in every_device() {
        let summary = graphs::run(&context, file.to_str()).unwrap();
        assert!(summary.starts_with("2 components"), "{summary}");
    }
}

#[test]
fn preconditioners_take_far_fewer_iterations_than_jacobi() {
    let Some(file) = real_matrix("bcsstk16") else {
        return;
    };
    let host = Context::on(Device::Cpu).unwrap();
    let jacobi = conjugate_gradients::run(&host, Some(&file), DType::F64).unwrap();
    for context in every_device() {
        // The real matrix has thousands of levels, which a software driver is slow to step through.
        let file = Some(&*file).filter(|_| !context.device().device.is_vulkan());
        let system = multigrid::solver::System::new(&context, file).unwrap();
        let counts = [
            incomplete_cholesky::run(&context, file),
            multigrid::run(&context, &system),
        ];
        let counts = counts.map(Result::unwrap);
        let most = if file.is_some() { jacobi / 2 } else { 25 };
        assert!(
            counts.iter().all(|&count| count <= most),
            "{counts:?} and {jacobi}"
        );
    }
}

#[test]
fn feed_forward_agrees_with_plain_loops() {
    every_device().for_each(|context| feed_forward::run(&context, None, ["fc1", "fc2"]).unwrap());
}

#[test]
fn a_kernel_of_ones_own_is_tuned_once() {
    let scratch = Scratch::new();
    let [first, second] =
        [(); 2].map(|()| tune_kernel::run(&Cache::open(scratch.folder())).unwrap());
    assert_eq!(first.configuration(), second.configuration());
    assert!((first.seconds() / second.seconds() - 1.0).abs() < 1e-9);
}

#[test]
fn gpt2_generates_the_tokens_that_numpy_does() {
    let scratch = Scratch::new();
    let Some(expected) = script("models.py", "gpt2", &[scratch.folder()]) else {
        return;
    };
    let expected: Vec<i32> = serde_json::from_str(&expected).unwrap();
    assert!(expected.windows(2).any(|pair| pair[0] != pair[1]));
    for context in every_device() {
        let mut model = gpt2::model::Model::read(&context, scratch.folder(), None).unwrap();
        let mut tokens = vec![model.next_token(&[5, 3, 9]).unwrap()];
        while model.room() > 0 {
            tokens.push(model.next_token(&tokens[tokens.len() - 1..]).unwrap());
        }
        assert_eq!(tokens, expected);
        assert!(model.next_token(&[1]).is_err());

        let mut model =
            gpt2::model::Model::read(&context, scratch.folder(), Some(WeightFormat::Q8_0)).unwrap();
        assert_eq!(model.next_token(&[5, 3, 9]).unwrap(), expected[0]);
    }
}

#[test]
fn gpt2_merges_bytes_within_words_in_the_order_of_their_ranks() {
    let scratch = Scratch::new();
    let tokens = [
        "a", "b", "Ġ", "'", "s", "1", "Ã", "©", "ba", "ab", "Ġa", "'s", "ĠĠ", "a1", "Ã©",
    ];
    let vocabulary: std::collections::HashMap<_, _> = tokens.into_iter().zip(0..).collect();
    scratch.file("vocab.json", serde_json::to_string(&vocabulary).unwrap());
    let tokenizer = gpt2::tokenizer::Tokenizer::read(scratch.folder()).unwrap();
    let encoded = tokenizer.encode("aba's   a1é").unwrap();
    assert_eq!(encoded, [0, 8, 11, 12, 10, 5, 14]);
    assert_eq!(tokenizer.decode(14), "é".as_bytes());
}
