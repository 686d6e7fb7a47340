//! Parsing and printing schemas.

use insta::assert_snapshot;
use proptest::prelude::*;
use tilewise_sparse::dispatch::FunctionSchema;

const EVERYTHING: &str = "ns::op.name( Tensor(a!)?[] xs,int[2] n=[1,-2] , * , float f=1e-9, \
    str s='a\"\\\\é', Scalar? z=None, bool[][] b=[[True],[]], Tensor(v) t)->(Tensor y,int)";

#[test]
fn a_schema_prints_in_one_form() {
    let print = |text: &str| text.parse::<FunctionSchema>().unwrap();
    assert_snapshot!(print(EVERYTHING), @r#"ns::op.name(Tensor(a!)?[] xs, int[2] n=[1, -2], *, float f=1e-9, str s="a\"\\é", Scalar? z=None, bool[][] b=[[True], []], Tensor(v) t) -> (Tensor y, int)"#);
    assert_snapshot!(print("a::b(*,int x)->(Tensor)"), @"a::b(*, int x) -> Tensor");
    assert_snapshot!(print("a::b()->()"), @"a::b() -> ()");
}

#[test]
fn errors_give_the_column() {
    let deep = FunctionSchema::MAX_NESTING + 1;
    let malformed = [
        "",
        "matmul(Tensor a) -> ()",
        "a::b.() -> ()",
        "a::b(Tensor) -> ()",
        "a::b(Matrix m) -> ()",
        "a::b(int x int y) -> ()",
        "a::b(int x, float x) -> ()",
        "a::b(*, int x, *) -> ()",
        "a::b(int(a!) x) -> ()",
        "a::b(int x=1.5) -> ()",
        "a::b(int x=99999999999999999999) -> ()",
        "a::b(float x=1e999) -> ()",
        "a::b(int[2] x=[1]) -> ()",
        "a::b(str s='é', str t='open) -> ()",
        "a::b(int x)",
        "a::b() -> int x y",
        &format!("a::b(int{} x) -> ()", "?".repeat(deep)),
        &format!("a::b(int x={}) -> ()", "[".repeat(deep)),
    ];
    let errors = malformed.map(|text| text.parse::<FunctionSchema>().unwrap_err().to_string());
    assert_snapshot!(errors.join("\n"), @r"
    column 1 of ``: expected a namespace, found the end
    column 7 of `matmul(Tensor a) -> ()`: expected `::`, found `(`
    column 6 of `a::b.() -> ()`: expected an overload name, found `(`
    column 12 of `a::b(Tensor) -> ()`: expected an argument name, found `)`
    column 6 of `a::b(Matrix m) -> ()`: `Matrix` is not a type; there are Tensor, int, float, bool, str, Scalar, Options and Plan
    column 12 of `a::b(int x int y) -> ()`: expected `,` or `)`, found `i`
    column 13 of `a::b(int x, float x) -> ()`: `x` is named twice
    column 16 of `a::b(*, int x, *) -> ()`: there is a `*` already
    column 6 of `a::b(int(a!) x) -> ()`: only a Tensor can be written
    column 12 of `a::b(int x=1.5) -> ()`: 1.5 is not of type int
    column 12 of `a::b(int x=99999999999999999999) -> ()`: `99999999999999999999` is not None, True, False or a number in range
    column 14 of `a::b(float x=1e999) -> ()`: `1e999` is not None, True, False or a number in range
    column 15 of `a::b(int[2] x=[1]) -> ()`: [1] is not of type int[2]
    column 23 of `a::b(str s='é', str t='open) -> ()`: the string is not closed
    column 12 of `a::b(int x)`: expected `->`, found the end
    column 17 of `a::b() -> int x y`: expected the end, found `y`
    column 17 of `a::b(int????????? x) -> ()`: nested more than 8 deep
    column 20 of `a::b(int x=[[[[[[[[[) -> ()`: nested more than 8 deep
    ");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn a_damaged_schema_is_refused_at_a_real_column_or_round_trips(
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[ -~é]?"), 1..3),
    ) {
        let mut chars: Vec<char> = EVERYTHING.chars().collect();
        for (place, replacement) in edits {
            let at = place.index(chars.len());
            chars.splice(at..=at, replacement.chars());
        }
        match String::from_iter(&chars).parse::<FunctionSchema>() {
            Ok(schema) => prop_assert_eq!(schema.to_string().parse(), Ok(schema)),
            Err(error) => prop_assert!((1..=chars.len() + 1).contains(&error.column())),
        }
    }
}
