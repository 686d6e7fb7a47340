//! How much the products allocate. One test, since the allocator counts for the whole process.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tilewise_core::{Element, Epilogue, Executor, Serial, Tensor, ThreadPool};
use tilewise_sparse::semiring::{Factor, Mask, Semiring};
use tilewise_sparse::{
    Coo, Csr, Format, KernelDispatcher, SparseError, SparseMatrix, SparseOptions, SparseTensor,
    SparseView, generate, ops, spmm, spmv,
};

struct Counting;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The allocations of this thread. On a busy machine, the harness makes some after the test has begun.
    static OWN: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        OWN.set(OWN.get() + 1);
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

/// How often this thread allocates during `run`, and its result.
fn allocations<R>(run: impl FnOnce() -> R) -> (usize, R) {
    let (before, result) = (OWN.get(), run());
    (OWN.get() - before, result)
}

fn bytes<T: Element>(matrix: &dyn SparseTensor<T>) -> usize {
    let matrix = matrix.as_sparse();
    let indices = match matrix {
        SparseView::Csr(a) => a.offsets().len() + a.indices().len(),
        SparseView::Csc(a) => a.offsets().len() + a.indices().len(),
        SparseView::Bsr(a) => a.offsets().len() + a.indices().len(),
        SparseView::Ell(a) => a.offsets().len() + a.indices().len() + a.lengths().len(),
        SparseView::Coo(a) => 2 * a.values().len(),
        _ => 0,
    };
    indices * size_of::<u32>() + size_of_val(matrix.values())
}

/// `a` as triplets in no order.
fn shuffled<T: Element>(a: &Csr<T>) -> SparseMatrix<T> {
    let mut triplets: Vec<_> = a.entries().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut triplets);
    Coo::from_triplets(a.shape(), triplets).unwrap().into()
}

/// `a` in each format that holds it without blowing up.
fn formats<T: Element>(a: &Csr<T>) -> Vec<SparseMatrix<T>> {
    let mut all = vec![shuffled(a)];
    for &format in Format::ALL {
        match a.to_format(format) {
            Err(SparseError::BlowUp { .. }) if format == Format::Dia => {}
            converted => all.push(converted.unwrap()),
        }
    }
    all
}

/// The most that is held is a panel of sums, or a band of the rows in CSR.
fn spmm_makes_no_copy_of_a_matrix_that_is_not_stored_by_rows() {
    let pool = ThreadPool::new(4).unwrap();
    let a: Csr<f64> = generate::uniform((1000, 1000), 100, 1).unwrap();
    for stored in [a.to_csc().unwrap().into(), shuffled(&a)] {
        for (columns, most) in [(16, 4 << 10), (20, bytes(&a) / 4), (75, bytes(&stored) / 2)] {
            let b = Tensor::filled([1000, columns], 1.0).unwrap();
            let mut c = Tensor::<f64>::zeros([1000, columns]).unwrap();
            let (c, b) = (c.matrix_mut().unwrap(), b.matrix().unwrap());
            let (peak, outcome) = peak(|| spmm(c, &stored, b, &Epilogue::new(), &pool));
            outcome.unwrap();
            assert!(
                peak <= most,
                "{peak} bytes for {columns} columns of {}",
                stored.format()
            );
        }
    }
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
    assert_eq!(allocations(|| x.clone()).0, 1);

    assert_eq!(
        allocations(|| spmv(&mut y, &a, &x, plain, &Serial)),
        (0, Ok(()))
    );
    assert_eq!(
        allocations(|| spmm(c.matrix_mut()?, &a, b.matrix()?, plain, &Serial)),
        (0, Ok(()))
    );
    for kernel in KernelDispatcher::SPMV_KERNELS {
        let plan = KernelDispatcher::plan_spmv(&a, forced(kernel)).unwrap();
        assert_eq!(
            allocations(|| plan.run(&mut y, &x, plain, &Serial)),
            (0, Ok(())),
            "{kernel}"
        );
    }
    for kernel in KernelDispatcher::SPMM_KERNELS {
        let mut plan = KernelDispatcher::plan_spmm(&a, 40, forced(kernel)).unwrap();
        let mut run = || plan.run(c.matrix_mut()?, b.matrix()?, plain, &Serial);
        run().unwrap();
        assert_eq!(allocations(run), (0, Ok(())), "{kernel}");
    }
    let mut plan = KernelDispatcher::plan_spgemm(&a, &a, SparseOptions::new()).unwrap();
    let mut run = || plan.run(&Serial).map(|_| ());
    run().unwrap();
    assert_eq!(allocations(run), (0, Ok(())));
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
    let matrices: [Csr<T>; 6] = [
        generate::stencil(30, 1),
        generate::fem(10, 1),
        generate::rmat(17, 4, 1),
        generate::uniform((20_000, 150_000), 8, 1),
        generate::uniform((100_000, 1_000_000), 1, 1),
        generate::pruned((500, 500), 0.9, 1),
    ]
    .map(Result::unwrap);
    for a in matrices.iter().flat_map(formats) {
        let (view, options) = (a.as_sparse(), SparseOptions::new().with_executor(&pool));
        let (peak, plan) = peak(|| KernelDispatcher::plan_spmv(&view, options)?.into_owned());
        let (plan, most, format) = (plan.unwrap(), bytes(&a) * 3 / 2, a.format());
        assert_ne!(plan.kernel(), "csr");
        assert!(
            peak <= most,
            "{peak} bytes of {most} for {} in {format}: {plan}",
            T::DTYPE
        );
    }
}

/// The whole products have over twenty times the mask's entries.
fn a_masked_product_takes_memory_by_its_mask() {
    let pool = ThreadPool::new(4).unwrap();
    for (order, kernel) in [4_000, 40_000]
        .into_iter()
        .flat_map(|order| ["accumulator", "sort", "dots"].map(|kernel| (order, kernel)))
    {
        let a: Csr<f32> = generate::uniform((order, order), 24, 1).unwrap();
        let (factor, mask) = (Factor::matrix(&a), Mask::Within(a.pattern().view()));
        let options = SparseOptions::new().with_kernel(kernel);
        let (peak, outcome) = peak(|| {
            KernelDispatcher::plan_semiring(&Semiring::PlusPair, factor, factor, mask, options)?
                .run(&pool)
        });
        assert!(outcome.unwrap().nnz() > 0);
        assert!(
            peak <= 3 * bytes(&a),
            "{kernel} took {peak} bytes for a mask of {}",
            bytes(&a)
        );
    }
}

#[test]
fn products_keep_to_their_memory() {
    reused_plans_and_borrowed_products_allocate_nothing();
    spgemm_takes_at_most_twice_its_result_plus_its_inputs();
    an_spmv_plan_takes_at_most_one_and_a_half_times_its_matrix::<f32>();
    an_spmv_plan_takes_at_most_one_and_a_half_times_its_matrix::<f64>();
    an_spmv_plan_takes_at_most_one_and_a_half_times_its_matrix::<i8>();
    spmm_makes_no_copy_of_a_matrix_that_is_not_stored_by_rows();
    a_masked_product_takes_memory_by_its_mask();
}
