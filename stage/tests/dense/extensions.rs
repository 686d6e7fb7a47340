//! The extensions for `i8` and `bf16`: that each really runs, and that none drops a small term.

use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{Element, Epilogue, Mnk, Serial, ThreadPool, Tiling, bf16};
use tilewise_stage::{GemmOptions, GemmPlan, Method, Operand, Packed, PlanOptions, gemm};

use crate::support::{Matrix, Order, check, every_kernel, reference, tiny_caches};

/// The other tests force whatever is detected, so a detection that failed would leave a kernel
/// untested. The standard library and the operating system are asked independently.
#[test]
fn every_extension_that_the_host_has_is_detected() {
    let mut expected = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;

        let flags = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let is_wide = has!("avx512bw") && has!("avx512vl");
        let found = [
            ("avx512 with amx", is_wide && flags.contains("amx_int8")),
            ("avx512 with vnni", is_wide && has!("avx512vnni")),
            ("avx512 with bf16", is_wide && has!("avx512bf16")),
            ("avx512 with none", is_wide),
            ("avx2 with vnni", has!("avxvnni")),
            ("avx2 with none", has!("avx2") && has!("fma")),
        ];
        expected.extend(found.iter().filter(|found| found.1).map(|found| found.0));
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("dotprod") {
        expected.push("portable with neon-dot");
    }
    expected.push("portable with none");
    let detected = Isa::available().flat_map(|isa| {
        let extensions = Extension::ALL
            .iter()
            .filter(move |&&extension| isa.has(extension));
        extensions.map(move |extension| format!("{isa} with {extension}"))
    });
    assert_eq!(Vec::from_iter(detected), expected);
}

#[test]
fn a_forced_extension_runs_and_the_fastest_is_the_default() {
    fn check_type<T: Element>() {
        let size @ Mnk { m, n, k } = Mnk::new(70, 110, 130);
        let (a, b) = (
            Matrix::<T>::whole([m, k], Order::Rows, 1),
            Matrix::whole([k, n], Order::Rows, 2),
        );
        let run = |options: PlanOptions| {
            let mut c = Matrix::<T::Acc>::poisoned([m, n], Order::Rows);
            let mut plan = GemmPlan::<T>::new(size, &options).unwrap();
            plan.run(c.view_mut(), a.view(), b.view(), &Epilogue::new(), &Serial)
                .unwrap();
            assert!(c.values() == reference(a.view(), b.view()), "{plan:?}");
            (plan.isa(), plan.extension())
        };
        for isa in Isa::available() {
            let (options, mut extensions) =
                (PlanOptions::new().with_isa(isa), isa.extensions(T::DTYPE));
            for extension in extensions.clone() {
                assert_eq!(run(options.with_extension(extension)), (isa, extension));
            }
            // Whether AVX-512 BF16 is the fastest depends on who made the CPU.
            let (fastest, chosen) = (extensions.next().unwrap(), run(options).1);
            assert!(chosen == fastest || (fastest, chosen) == (Extension::Bf16, Extension::None));
        }
    }
    check_type::<i8>();
    check_type::<bf16>();
}

#[test]
fn every_layout_is_packed_into_words() {
    fn check_type<T: Element>() {
        let odd = Tiling::new(Mnk::new(37, 41, 19)).finish().unwrap();
        for options in every_kernel::<T>() {
            let packed = options.with_method(Method::Packed);
            for options in [
                options,
                packed.with_caches(tiny_caches()),
                packed.with_tiling(odd),
            ] {
                for nth in 0..64 {
                    let orders = [nth % 4, nth / 4 % 4, nth / 16].map(|index| Order::ALL[index]);
                    assert!(check::<T>(Mnk::new(39, 53, 91), orders, Some(&options)));
                }
            }
        }
    }
    check_type::<i8>();
    check_type::<bf16>();
}

#[test]
fn panels_are_read_from_any_row_and_column() {
    fn check_type<T: Element>() {
        let (a, b) = (
            Matrix::<T>::whole([9, 151], Order::Rows, 1),
            Matrix::whole([151, 131], Order::Rows, 2),
        );
        let (packed, expected) = (
            Packed::rhs(b.view()).unwrap(),
            reference(a.view(), b.view()),
        );
        for options in every_kernel::<T>() {
            let options = options.with_tiling(Tiling::new(Mnk::new(5, 7, 3)).finish().unwrap());
            let mut c = Matrix::<T::Acc>::poisoned([9, 131], Order::Columns);
            let run = GemmOptions::new().with_plan_options(&options);
            gemm(c.view_mut(), a.view(), &packed, &Epilogue::new(), run).unwrap();
            assert!(c.values() == expected, "{options:?}");
        }
    }
    check_type::<i8>();
    check_type::<bf16>();
}

/// The last element of C is a subnormal or depends on one, in each of the ways that it can.
#[test]
fn no_subnormal_is_flushed() {
    let two_to = |power| bf16::from_f64(2f64.powi(power));
    let just_above = |power| bf16::from_bits(two_to(power).to_bits() + 1);
    // Two elements of A's last row, and the two of B's last column that they meet.
    let cases = [
        [[two_to(-130), bf16::ZERO], [two_to(100), bf16::ONE]],
        [[two_to(100), bf16::ONE], [two_to(-133), bf16::ZERO]],
        [[two_to(-70), bf16::ZERO], [two_to(-70), bf16::ZERO]],
        // Both products are normal, and their difference is not.
        [[just_above(-60), -two_to(-60)], [two_to(-60), two_to(-60)]],
    ];
    let pool = ThreadPool::new(3).unwrap();
    for ([x, y], [m, n, k]) in cases.into_iter().flat_map(|case| {
        [
            [20, 20, 20],
            [250, 20, 20],
            [3, 200, 100],
            [300, 150, 140],
            [33, 33, 9000],
        ]
        .map(|size| (case, size))
    }) {
        let element = |line: usize, last: usize, step: usize, values: [bf16; 2]| match line == last
        {
            true => step
                .checked_sub(k - 2)
                .map_or(bf16::ZERO, |nth| values[nth]),
            false => bf16::from_f32(if step < k - 2 { 1.0 } else { 0.0 }),
        };
        let a = Matrix::from_fn([m, k], Order::Rows, |i, p| element(i, m - 1, p, x));
        let b = Matrix::from_fn([k, n], Order::Columns, |p, j| element(j, n - 1, p, y));
        let (packed, sums) = (
            Packed::rhs(b.view()).unwrap(),
            reference(a.view(), b.view()),
        );
        assert!(sums[m * n - 1].re > 0.0);
        for options in every_kernel::<bf16>() {
            for (b, beta) in [Operand::from(b.view()), (&packed).into()]
                .into_iter()
                .flat_map(|b| [(b, 0.0), (b, 1.0)])
            {
                let old = |i: usize| if i == 0 { 1.0f32 } else { 0.0 };
                let mut c = Matrix::from_fn([m, n], Order::Rows, |i, _| old(i));
                let run = GemmOptions::new()
                    .with_plan_options(&options)
                    .with_executor(&pool);
                gemm(
                    c.view_mut(),
                    a.view(),
                    b,
                    &Epilogue::new().with_beta(beta),
                    run,
                )
                .unwrap();
                let expected = sums
                    .iter()
                    .enumerate()
                    .map(|(nth, sum)| sum + f64::from(beta * old(nth / n)));
                assert!(
                    expected.eq(c.values()),
                    "{x:?}·{y:?} in {m}×{n}×{k}, beta {beta}, {options:?}"
                );
            }
        }
    }
}

#[test]
fn a_subnormal_that_is_already_in_the_output_stays() {
    let a = Matrix::from_fn([100, 100], Order::Rows, |_, _| bf16::ZERO);
    for options in every_kernel::<bf16>() {
        let mut c = Matrix::from_fn([100, 100], Order::Rows, |_, _| 1e-40f32);
        let (before, run) = (c.values(), GemmOptions::new().with_plan_options(&options));
        gemm(
            c.view_mut(),
            a.view(),
            a.view(),
            &Epilogue::new().with_beta(1.0),
            run,
        )
        .unwrap();
        assert!(c.values() == before, "{options:?}");
    }
}

#[test]
fn an_infinity_meets_no_padding_and_no_other_row() {
    let a = Matrix::from_fn([35, 101], Order::Rows, |i, p| match (i, p) {
        (2, 100) => bf16::INFINITY,
        (34, 0) => bf16::NAN,
        _ => bf16::ONE,
    });
    let b = Matrix::from_fn([101, 35], Order::Rows, |_, _| bf16::ONE);
    for options in every_kernel::<bf16>() {
        let mut c = Matrix::<f32>::poisoned([35, 35], Order::Rows);
        let run = GemmOptions::new().with_plan_options(&options);
        gemm(c.view_mut(), a.view(), b.view(), &Epilogue::new(), run).unwrap();
        for (row, values) in c.values().chunks(35).enumerate() {
            assert!(values.iter().all(|value| match row {
                2 => value.re == f64::INFINITY,
                34 => value.re.is_nan(),
                _ => value.re == 101.0,
            }));
        }
    }
}
