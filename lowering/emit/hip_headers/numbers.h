// Conversions and functions of single numbers. They need no vendor's math library.

namespace attnc {

ATTNC_DEVICE f32 infinity() { return bit_cast<f32>(0x7F800000); }
ATTNC_DEVICE f32 not_a_number() { return bit_cast<f32>(0x7FC00000); }

ATTNC_DEVICE f32 widen(bf16 x) { return bit_cast<f32>(ui32(x.bits) << 16); }
ATTNC_DEVICE f32 widen(f8 x) {
  f32 scaled = widen(f16{ui16((x.bits & 0x80) << 8 | (x.bits & 0x7F) << 7)});
  return (x.bits & 0x7F) == 0x7F ? not_a_number() : scaled * 256;
}

// It saturates. Below the normal numbers, adding 2^14 rounds to a multiple of 2^-9.
ATTNC_DEVICE f8 round_to_f8(f32 x) {
  f32 size = least(abs(x), 448.0f);
  ui32 bits = bit_cast<ui32>(size);
  ui32 normal = (bits + 0x7FFFF + (bits >> 20 & 1) - (120 << 23)) >> 20;
  ui32 code = size < 0x1p-6f ? bit_cast<ui32>(size + 0x1p14f) & 0xF : normal;
  return {ui8(x != x ? 0x7F : code | (bit_cast<ui32>(x) >> 24 & 0x80))};
}

template <class T> constexpr bool IS_NARROW = SAME<T, f16> || SAME<T, bf16> || SAME<T, f8>;

template <class To, class From> ATTNC_DEVICE To convert(From x) {
  if constexpr (SAME<To, From>) return x;
  else if constexpr (IS_NARROW<From>) return convert<To>(widen(x));
  else if constexpr (SAME<To, f8>) return round_to_f8(f32(x));
  else if constexpr (IS_NARROW<To>) return round_to<To>(f32(x));
  else return To(x);
}

template <class T> ATTNC_DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> ATTNC_DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> ATTNC_DEVICE T magnitude(T x) { return x < 0 ? -x : x; }
template <class T> ATTNC_DEVICE T ceil(T x) { return -floor(-x); }
template <class T> ATTNC_DEVICE T rsqrt(T x) { return 1 / sqrt(x); }
ATTNC_DEVICE i32 fraction(i32 count, i32 numerator) { return i32(ui64(ui32(count)) * ui32(numerator) >> 31); }
ATTNC_DEVICE f32 exp(f32 x) { return exp2(x * 1.44269504f); }
ATTNC_DEVICE f32 log(f32 x) { return log2(x) * 0.693147181f; }

ATTNC_DEVICE f32 tanh(f32 x) {
  f32 square = x * x;
  f32 series = -1.f / 3 + square * (2.f / 15 + square * (-17.f / 315 + square * (62.f / 2835)));
  return where(square < 0.0625f, x + x * square * series, 1 - 2 * reciprocal(exp(2 * x) + 1));
}

// Of an angle in half turns. In f64, large angles keep their accuracy.
ATTNC_DEVICE f32 sine_of_half_turns(f64 angle) {
  f64 nearest = floor(angle + 0.5);
  f32 x = f32((angle - nearest) * 3.141592653589793), series = 1;
  ATTNC_UNROLLED(n, 6) series = 1 - series * (x * x) * (1.0f / ((12 - 2 * n) * (13 - 2 * n)));
  return nearest == 2 * floor(nearest / 2) ? x * series : -x * series;
}
ATTNC_DEVICE f32 sin(f32 x) { return sine_of_half_turns(x * 0.3183098861837907); }
ATTNC_DEVICE f32 cos(f32 x) { return sine_of_half_turns(x * 0.3183098861837907 + 0.5); }

// Taylor's series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
ATTNC_DEVICE f32 erf(f32 x) {
  f32 square = x * x, t = reciprocal(1 + 0.3275911f * abs(x));
  f32 series = 1 + square * (-1.f / 3 + square * (1.f / 10 + square * (-1.f / 42 + square * (1.f / 216))));
  f32 tail = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  f32 size = 1 - tail * exp(-square);
  return square < 0.16f ? 1.12837917f * x * series : x < 0 ? -size : size;
}

}  // namespace attnc
