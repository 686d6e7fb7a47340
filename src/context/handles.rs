//! The operators that a context calls, looked up once.

use tilewise_core::{Map, Normalization, Reduction};
use tilewise_sparse::Triangle;
use tilewise_sparse::dispatch::ops::{self, Factors, In, Out, Str};
use tilewise_sparse::dispatch::{
    Array, DispatchError, Dispatcher, Number, Prepared, SemiringArguments, Side, TypedHandle,
};

macro_rules! handles {
    ($($field:ident = $operator:ident: $arguments:ty => $returns:ty;)*) => {
        /// A handle on each operator that the context calls.
        pub(super) struct Handles {
            $(pub(super) $field: TypedHandle<$arguments, $returns>,)*
        }

        impl Handles {
            pub(super) fn new(dispatcher: &Dispatcher) -> Result<Self, DispatchError> {
                Ok(Self { $($field: ops::$operator.handle(dispatcher)?,)* })
            }
        }
    };
}

handles! {
    upload = UPLOAD: (In,) => Array;
    upload_into = UPLOAD_INTO: (Out, In) => ();
    download = DOWNLOAD: (In,) => Array;
    download_into = DOWNLOAD_INTO: (Out, In) => ();
    synchronize = SYNCHRONIZE: () => ();
    matmul = MATMUL: Factors => Array;
    matmul_into = MATMUL_INTO: (Out, Factors) => ();
    matmul_plan = MATMUL_PLAN: (Side, Factors) => Box<dyn Prepared>;
    spgemm_plan = SPGEMM_PLAN: Factors => (Array, Box<dyn Prepared>);
    spgemm_into = SPGEMM_INTO: (Out, Factors) => ();
    top_n = TOP_N: (In, In, i64) => Array;
    sddmm = SDDMM: (In, Factors) => Array;
    semiring_matmul = SEMIRING_MATMUL: SemiringArguments<'static> => Array;
    solve = SOLVE: (Out, In, In, Triangle) => ();
    solve_plan = SOLVE_PLAN: (In, Triangle) => Box<dyn Prepared>;
    ilu0 = ILU0: (In,) => Array;
    ic0 = IC0: (In,) => Array;
    zeros = ZEROS: (Vec<i64>, Str) => Array;
    fill = FILL: (Out, Number) => ();
    copy = COPY: (Out, In) => ();
    cast = CAST: (In, Str) => Array;
    transpose = TRANSPOSE: (In,) => Array;
    convert = CONVERT: (In, Str) => Array;
    pattern = PATTERN: (In,) => Array;
    diagonal = DIAGONAL: (In,) => Array;
    scale = SCALE: (Out, Number, Option<In>) => ();
    axpby = AXPBY: (Out, In, Number, Number, Option<In>, Option<In>) => ();
    map = MAP: (Map, In, Option<In>, Option<In>) => Array;
    map_into = MAP_INTO: (Out, Map, In, Option<In>, Option<In>) => ();
    scale_along = SCALE_ALONG: (In, i64, In) => Array;
    gather = GATHER: (In, In) => Array;
    normalize = NORMALIZE: (Normalization, In, f64) => Array;
    reduce = REDUCE: (Reduction, In, i64) => Array;
    dot = DOT: (In, In) => Array;
    norm = NORM: (In,) => Array;
    sum = SUM: (In,) => Array;
}
