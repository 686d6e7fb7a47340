// The activations of a product's epilogue.
#ifndef TILEWISE_ACTIVATION
#define TILEWISE_ACTIVATION

#include "prelude.glsl"

const uint IDENTITY = 0, RELU = 1, GELU = 2;

#ifdef REAL_IS_I32
ivec4 activate(uint activation, ivec4 x) { return activation == RELU ? max(x, 0) : x; }
#else

#ifdef REAL_IS_F64
// Beyond this the normal distribution's tail underflows.
const double TAIL = 38.5lf;

// exp(x) for x ≤ 0, which GLSL lacks for doubles: 2ⁿ times a Taylor series on |r| ≤ ln(2)/2.
double exp_f64(double x) {
    double n = round(x * 1.4426950408889634lf);
    precise double r = (x - n * 0.6931471803691238lf) - n * 1.9082149292705877e-10lf;
    double sum = 1;
    [[dont_unroll]] for (int degree = 14; degree > 0; degree--) sum = 1 + sum * r / degree;
    return n < -1021 ? 0 : ldexp(sum, int(n));
}

// 1 − Φ(x) for x ≥ 0: a power series near zero, and Laplace's continued fraction further out.
double upper_tail(double x) {
    double density = 0.3989422804014327lf * exp_f64(-0.5lf * x * x), sum = 1;
    if (x < 2.5lf) {
        [[dont_unroll]] for (int n = 32; n > 0; n--) sum = 1 + sum * x * x / (2 * n + 1);
        return 0.5lf - density * x * sum;
    }
    [[dont_unroll]] for (int n = 90; n > 0; n--) sum = x + n / sum;
    return density / sum;
}
#else
const float TAIL = 13.0;

// 1 − Φ(x) for x ≥ 0, within 1e-7: Abramowitz and Stegun, 26.2.17.
float upper_tail(float x) {
    float t = 1.0 / (1.0 + 0.2316419 * x);
    float series = 0.31938153 + t * (-0.356563782 + t * (1.781477937
                                + t * (-1.821255978 + t * 1.330274429)));
    return 0.39894228 * exp(-0.5 * x * x) * t * series;
}
#endif

// NaN stays NaN.
real activate(uint activation, real x) {
    if (activation == RELU) return x < 0 ? 0 : x;
    if (activation == GELU) {
        real tail = upper_tail(min(abs(x), TAIL));
        return x < -TAIL ? 0 : x * (x < 0 ? tail : 1 - tail);
    }
    return x;
}

real4 activate(uint activation, real4 x) {
    return real4(activate(activation, x.x), activate(activation, x.y),
                 activate(activation, x.z), activate(activation, x.w));
}

#endif
#endif
