//! How much the products allocate. One test, since the allocator counts for the whole process.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tilewise_core::{Element, Epilogue, Executor, Serial, Tensor, ThreadPool};
use tilewise_sparse::{
    Csr, KernelDispatcher, SparseOptions, SparseTensor, generate, ops, spmm, spmv,
};

struct Counting;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(
            LIVE.fetch_add(layout.size(), Relaxed) + layout.size(),
            Relaxed,
        );
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The most bytes that `run` held at once, and its result.
fn peak<R>(run: impl FnOnce() -> R) -> (usize, R) {
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    let result = run();
    (PEAK.load(Relaxed) - before, result)
}

fn bytes<T: Element>(matrix: &Csr<T>) -> usize {
    size_of_val(matrix.offsets()) + size_of_val(matrix.indices()) + size_of_val(matrix.values())
}

fn reused_plans_and_borrowed_products_allocate_nothing() {
    let (a, plain): (Csr<f64>, _) = (generate::fem(5, 1).unwrap(), &Epilogue::new());
    let order = a.shape().0;
    let (b, mut c) = (
        Tensor::filled([order, 40], 1.0).unwrap(),
        Tensor::<f64>::zeros([order, 40]).unwrap(),
    );
    let (x, mut y) = (vec![1.0; order], vec![0.0; order]);
    let forced = |kernel| SparseOptions::new().with_kernel(kernel);

    assert_eq!(peak(|| spmv(&mut y, &a, &x, plain, &Serial)), (0, Ok(())));
    assert_eq!(
        peak(|| spmm(c.matrix_mut()?, &a, b.matrix()?, plain, &Serial)),
        (0, Ok(()))
    );
    for kernel in KernelDispatcher::SPMV_KERNELS {
        let plan = KernelDispatcher::plan_spmv(&a, forced(kernel)).unwrap();
        assert_eq!(
            peak(|| plan.run(&mut y, &x, plain, &Serial)),
            (0, Ok(())),
            "{kernel}"
        );
    }
    for kernel in KernelDispatcher::SPMM_KERNELS {
        let mut plan = KernelDispatcher::plan_spmm(&a, 40, forced(kernel)).unwrap();
        let mut run = || plan.run(c.matrix_mut()?, b.matrix()?, plain, &Serial);
        run().unwrap();
        assert_eq!(peak(run), (0, Ok(())), "{kernel}");
    }
    let mut plan = KernelDispatcher::plan_spgemm(&a, &a, SparseOptions::new()).unwrap();
    let mut run = || plan.run(&Serial).map(|_| ());
    run().unwrap();
    assert_eq!(peak(run), (0, Ok(())));
}

fn spgemm_takes_at_most_twice_its_result_plus_its_inputs() {
    let pool = ThreadPool::new(2).unwrap();
    let executors: [&dyn Executor; 2] = [&Serial, &pool];
    let with_transpose = |a: tilewise_sparse::Result<Csr<f64>>| {
        let a = a.unwrap();
        (ops::transpose(&a, &Serial).unwrap(), a)
    };
    let wide = generate::uniform((1000, 100_000_000), 10, 1).unwrap();
    let pairs = [
        with_transpose(generate::stencil(30, 1)),
        with_transpose(generate::fem(10, 1)),
        with_transpose(generate::rmat(13, 8, 1)),
        with_transpose(generate::uniform((50_000, 50_000), 2, 1)),
        with_transpose(generate::pruned((500, 500), 0.9, 1)),
        with_transpose(generate::pruned((20_000, 25), 0.5, 1)),
        (
            generate::uniform((1000, 1000), 10, 2).unwrap(),
            wide.clone(),
        ),
    ];
    for ((a, b), executor) in pairs.iter().flat_map(|pair| executors.map(|on| (pair, on))) {
        let plan = || KernelDispatcher::plan_spgemm(a, b, SparseOptions::new()).unwrap();
        let (peak, c) = peak(|| plan().into_product(executor).unwrap());
        assert!(
            (bytes(&c)..=2 * bytes(&c) + bytes(a) + bytes(b)).contains(&peak),
            "{peak} bytes: {}",
            plan()
        );
    }

    let (peak, gram) =
        peak(|| KernelDispatcher::optimal_matmul(&wide, &wide.view().transposed()).unwrap());
    assert!(
        gram.nnz() >= 1000 && peak <= 8 * bytes(&wide),
        "{peak} bytes"
    );
}

/// The plan is made from borrowed arrays and must outlive them, as in a `Context`.
fn an_spmv_plan_takes_at_most_one_and_a_half_times_its_matrix<T: Element>() {
    let pool = ThreadPool::new(4).unwrap();
    let executors: [&dyn Executor; 2] = [&Serial, &pool];
    let matrices: [Csr<T>; 6] = [
        generate::stencil(30, 1),
        generate::fem(10, 1),
        generate::rmat(17, 4, 1),
        generate::uniform((20_000, 150_000), 8, 1),
        generate::uniform((100_000, 1_000_000), 1, 1),
        generate::pruned((500, 500), 0.9, 1),
    ]
    .map(Result::unwrap);
    for (a, executor) in matrices.iter().flat_map(|a| executors.map(|on| (a, on))) {
        let (view, options) = (a.view(), SparseOptions::new().with_executor(executor));
        let (peak, plan) = peak(|| KernelDispatcher::plan_spmv(&view, options)?.into_owned());
        let (plan, most) = (plan.unwrap(), bytes(a) * 3 / 2);
        assert_ne!(plan.kernel(), "csr");
        assert!(peak <= most, "{peak} bytes of {most}: {plan}");
    }
}

#[test]
fn products_keep_to_their_memory() {
    reused_plans_and_borrowed_products_allocate_nothing();
    spgemm_takes_at_most_twice_its_result_plus_its_inputs();
    an_spmv_plan_takes_at_most_one_and_a_half_times_its_matrix::<f32>();
    an_spmv_plan_takes_at_most_one_and_a_half_times_its_matrix::<f64>();
}
