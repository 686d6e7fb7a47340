// The element-wise functions, numbered as `Function::code` numbers them.

const uint FILL = 0, CAST = 1, SCALE = 2, LINEAR = 3, AXPBY = 4;
const uint ABS = 5, SQRT = 6, EXP = 7, CONJ = 8, ADD = 9, SUB = 10, MUL = 11, DIV = 12, MIN = 13, MAX = 14;
const uint LESS = 15, LESS_OR_EQUAL = 16, EQUAL = 17, NOT_EQUAL = 18, SELECT = 19, SILU = 20, GELU_TANH = 21;

layout(constant_id = 3) const uint INPUTS = 0;
// One bit for each of the coefficients' device scalars, set if that scalar is present.
layout(constant_id = 4) const uint SCALARS = 0;
layout(constant_id = 5) const uint TARGET_ACCESS = F32;
layout(constant_id = 6) const uint A_ACCESS = F32;
layout(constant_id = 7) const uint B_ACCESS = F32;
layout(constant_id = 8) const uint C_ACCESS = F32;
