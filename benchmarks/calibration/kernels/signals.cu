// Signal primitives and stream codecs: fixed-point arithmetic, recursive filters, decoders and hashes.
#include "numbers.cuh"

using U8 = unsigned char;
using Long = long long;
using Word = unsigned long long;
using C32 = Complex<float>;
using C64 = Complex<double>;
enum Rounding { TowardZero, NearestEven, AwayFromZero };
enum Function { Root, Logarithm, Exponential, Arctangent };
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T item[N]; };
template <class T> constexpr Long highest = ~0ull >> (64 - 8 * sizeof(T) + (T(-1) < 0));
template <class T> constexpr Long lowest = T(-1) < 0 ? -highest<T> - 1 : 0;
template <class T, class W> DEV T saturate(W v) {
  return v <= W(lowest<T>) ? lowest<T> : v >= W(highest<T>) ? highest<T> : T(v);
}
template <class T, class F> DEV T rounded(F v, Rounding mode) {
  if constexpr (T(.5) != 0) return v;
  else return v != v ? 0 : saturate<T>(mode == TowardZero ? trunc(v) : mode == NearestEven ? rint(v) : round(v));
}
template <class T> DEV T rescaled(Long v, int shift) {
  if (shift <= 0) return v > highest<T> >> -shift ? highest<T> : v < lowest<T> >> -shift ? lowest<T> : v << -shift;
  Long kept = v >> shift, rest = v - (kept << shift), half = 1ll << (shift - 1);
  return saturate<T>(kept + (rest > half || (rest == half && kept & 1)));
}

template <class T, int Per, bool Accumulate> __global__
void complex_fixed_product(const Complex<T>* a, const Complex<T>* b, Complex<T> constant, Complex<T>* out, size_t n, int shift) {
  size_t first = (size_t)blockIdx.x * blockDim.x * Per + threadIdx.x;
  UNROLLED(u, Per) {
    size_t i = first + u * blockDim.x;
    if (i >= n) break;
    Complex<T> x = a[i], y = b ? b[i] : constant;
    Long re = (Long)x.re * y.re - (Long)x.im * y.im, im = (Long)x.re * y.im + (Long)x.im * y.re;
    if (Accumulate) re += out[i].re, im += out[i].im;
    out[i] = {rescaled<T>(re, shift), rescaled<T>(im, shift)};
  }
}

template <class T, class W> __global__ __launch_bounds__(256)
void rounded_quotient(const T* a, const T* b, T* out, int n, int shift, Rounding mode, int* zero_divisors) {
  GRID_STRIDE(i, n) {
    W top = a[i], bottom = b[i];
    if (bottom == 0) { out[i] = top > 0 ? highest<T> : top < 0 ? lowest<T> : 0, atomicAdd(zero_divisors, 1); continue; }
    if (shift > 0) bottom <<= shift; else top <<= -shift;
    W whole = top / bottom, twice_rest = 2 * abs(top % bottom), away = (top < 0) != (bottom < 0) ? -1 : 1;
    if (mode != TowardZero && twice_rest > abs(bottom)) whole += away;
    else if (twice_rest == abs(bottom) && (mode == AwayFromZero || (mode == NearestEven && whole & 1))) whole += away;
    out[i] = saturate<T>(whole);
  }
}

template <class T, class F, Function Kind, int Per> __global__ void scaled_function(const T* in, T* out, int n, int shift) {
  F factor = exp2(F(-shift));
  auto apply = [&](F v) {
    v = Kind == Root ? sqrt(v) : Kind == Logarithm ? log(v) : Kind == Exponential ? exp(v) : atan(v);
    return rounded<T>(v * factor, NearestEven);
  };
  int first = THREAD * Per - (size_t)out / sizeof(T) % Per;
  if (first >= 0 && first + Per <= n && (size_t)(in + first) % sizeof(Pack<T, Per>) == 0) {
    auto pack = *(const Pack<T, Per>*)(in + first);
    UNROLLED(u, Per) pack.item[u] = apply(pack.item[u]);
    *(Pack<T, Per>*)(out + first) = pack;
  } else for (int i = max(first, 0); i < min(first + Per, n); ++i) out[i] = apply(in[i]);
}

template <class In, class Out, class F, int Per> __global__ __launch_bounds__(256, 4)
void convert_channels(const In* __restrict__ in, Out* const* outs, int channels, Long n, F gain, F bias, Rounding mode) {
  for (Long first = (Long)THREAD * Per; first < n; first += (Long)gridDim.x * 256 * Per) {
    In held[Per];
    UNROLLED(u, Per) held[u] = first + u < n ? in[first + u] : In();
    Long frame = first / channels;
    int channel = first % channels;
    UNROLLED(u, Per) if (first + u < n) {
      outs[channel][frame] = rounded<Out>(F(held[u]) * gain + bias, mode);
      if (++channel == channels) channel = 0, ++frame;
    }
  }
}

template <class T, class I, int Keep> __global__ __launch_bounds__(128)
void largest_few(const T* in, I n, T* values, I* places) {
  T best[Keep];
  I at[Keep];
  UNROLLED(k, Keep) best[k] = 0, at[k] = -1;
  for (I i = THREAD; i < n; i += (I)gridDim.x * 128) {
    T v = abs(__ldg(in + i));
    I where = i;
    if (v > best[Keep - 1])
      UNROLLED(k, Keep) if (v > best[k]) { T b = best[k]; I a = at[k]; best[k] = v, at[k] = where, v = b, where = a; }
  }
#pragma unroll 1
  for (int rank = 0; rank < Keep; ++rank) {
    T top = best[0];
    for (int step = 16; step; step /= 2) top = max(top, __shfl_xor_sync(~0u, top, step));
    if (threadIdx.x % 32 != __ffs(__ballot_sync(~0u, top == best[0])) - 1) continue;
    values[THREAD / 32 * Keep + rank] = top, places[THREAD / 32 * Keep + rank] = at[0];
    UNROLLED(k, Keep - 1) best[k] = best[k + 1], at[k] = at[k + 1];
    best[Keep - 1] = 0;
  }
}

template <class T, int Per> __global__
void polyphase_filter(const T* in, int n, const T* history, const T* __restrict__ taps, int count, int up, int down,
                      T* out, int m) {
  int first = THREAD * Per, phase[Per], newest[Per];
  T sum[Per] = {};
  UNROLLED(u, Per) phase[u] = (Long)(first + u) * down % up, newest[u] = (Long)(first + u) * down / up;
  for (int k = 0, length = (count + up - 1) / up; k < length; ++k) UNROLLED(u, Per) {
    int i = newest[u] - k, tap = phase[u] + k * up;
    if (tap < count && i < n) sum[u] = sum[u] + taps[tap] * (i >= 0 ? in[i] : history ? history[length + i] : T{});
  }
  UNROLLED(u, Per) if (first + u < m) out[first + u] = sum[u];
}

template <class T, class F, int Sections> __global__
void biquad_cascade(const T* in, T* out, int n, int channels, Long pitch, const F* taps, F* state, F gain, Rounding mode) {
  if (THREAD >= channels) return;
  F c[Sections][5], delay[Sections][2];
  UNROLLED(s, Sections) {
    const F* mine = taps + (THREAD * Sections + s) * 6;
    F inverse = 1 / mine[3];
    UNROLLED(k, 5) c[s][k] = mine[k + (k > 2)] * inverse;
    UNROLLED(k, 2) delay[s][k] = state ? state[(2 * s + k) * channels + THREAD] : 0;
  }
  for (int i = 0; i < n; ++i) {
    F x = in[i * pitch + THREAD];
    UNROLLED(s, Sections) {
      F y = c[s][0] * x + delay[s][0];
      delay[s][0] = c[s][1] * x - c[s][3] * y + delay[s][1], delay[s][1] = c[s][2] * x - c[s][4] * y, x = y;
    }
    out[i * pitch + THREAD] = rounded<T>(x * gain, mode);
  }
  if (state) UNROLLED(s, Sections) UNROLLED(k, 2) state[(2 * s + k) * channels + THREAD] = delay[s][k];
}

template <class F> DEV F bessel_series(F x) {
  F sum = 1, term = 1;
  for (int k = 1; term > F(1e-9) * sum; ++k) term *= x * x / (4 * k * k), sum += term;
  return sum;
}
template <class T, class F> __global__ void apply_window(const T* in, T* out, int length, int hop, int shape, F parameter) {
  if (THREAD >= length) return;
  F t = F(2 * THREAD) / (length - 1) - 1, weight = 1;
  switch (shape) {
    case 0: weight = 1 - fabs(t); break;
    case 1: weight = parameter + (1 - parameter) * cospi(t); break;
    case 2: weight = (1 - parameter + cospi(t) + parameter * cospi(2 * t)) / 2; break;
    case 3: weight = bessel_series(parameter * sqrt(1 - t * t)) / bessel_series(parameter); break;
    case 4: weight = exp(-t * t / (2 * parameter * parameter)); break;
  }
  out[(Long)blockIdx.y * length + THREAD] = rounded<T>(weight * in[(Long)blockIdx.y * hop + THREAD], NearestEven);
}

template <class T, class F, int Order> __global__ __launch_bounds__(64)
void linear_prediction(const T* in, int n, int frames, F* out) {
  if (THREAD >= frames) return;
  F lags[Order + 1] = {}, recent[Order + 1] = {}, a[Order + 1] = {1};
  for (int i = 0; i < n; ++i) {
    UNROLLED(k, Order) recent[Order - k] = recent[Order - k - 1];
    recent[0] = in[(Long)i * frames + THREAD];
    UNROLLED(k, Order + 1) lags[k] += recent[0] * recent[k];
  }
  F error = lags[0];
  UNROLLED(m, Order) if (error > 0) {
    F reflection = 0;
    UNROLLED(k, m + 1) reflection -= a[k] * lags[m + 1 - k];
    reflection /= error, error *= 1 - reflection * reflection;
    UNROLLED(k, (m + 3) / 2) { F x = a[k], y = a[m + 1 - k]; a[k] = x + reflection * y, a[m + 1 - k] = y + reflection * x; }
  }
  UNROLLED(k, Order + 1) out[k * frames + THREAD] = k ? a[k] : error;
}

struct BitReader {
  const U8 *next, *end; Word bits; int count;
  DEV unsigned peek(int n) {
    for (; count < n; count += 8) bits = bits << 8 | (next < end ? *next++ : 0);
    return bits >> (count - n) & ((1ull << n) - 1);
  }
  DEV unsigned take(int n) { unsigned v = peek(n); count -= n; return v; }
  DEV int take_signed(int n) { int v = take(n); return n && v < 1 << (n - 1) ? v - (1 << n) + 1 : v; }
};
struct Codebook { unsigned short quick[256]; int limit[17], offset[17]; U8 symbols[256]; };
DEV int read_symbol(BitReader& reader, const Codebook& book) {
  if (int entry = book.quick[reader.peek(8)]) return reader.count -= entry >> 8, entry & 255;
  for (int length = 9; length <= 16; ++length)
    if (int code = reader.peek(length); code <= book.limit[length])
      return reader.count -= length, book.symbols[code + book.offset[length]];
  return -1;
}
template <class T, int Components> __global__
void decode_blocks(const U8* data, const int* starts, int count, int blocks, const Codebook* books, const U8* order,
                   T* out, int* bad) {
  if (THREAD >= count) return;
  BitReader reader{data + starts[THREAD], data + starts[THREAD + 1], 0, 0};
  int previous[Components] = {};
  for (int block = 0; block < blocks; ++block) UNROLLED(c, Components) {
    T* target = out + (((Long)c * count + THREAD) * blocks + block) * 64;
    int symbol = read_symbol(reader, books[c ? 2 : 0]);
    if (symbol >= 0) target[0] = previous[c] += reader.take_signed(symbol);
    for (int k = 1; k < 64 && symbol >= 0 && (symbol = read_symbol(reader, books[c ? 3 : 1])) > 0; ++k) {
      k += symbol >> 4;
      if (k > 63) symbol = -1; else if (symbol & 15) target[order[k]] = reader.take_signed(symbol & 15);
    }
    if (symbol < 0) { atomicMin(bad, THREAD); return; }
  }
}

template <class T, int Order> __global__ void decode_residuals(const U8* data, const Long* starts, int count, int n, T* out) {
  if (THREAD >= count) return;
  BitReader reader{data + starts[THREAD], data + starts[THREAD + 1], 0, 0};
  int weights[Order], past[Order] = {}, shift = reader.take(4), partition = max(n >> reader.take(3), 1), width = 0;
  UNROLLED(k, Order) weights[k] = (short)reader.take(16);
  for (int i = 0; i < n; ++i) {
    if (i % partition == 0) width = reader.take(5);
    unsigned zeros = 0;
    while (zeros < 32 && !reader.take(1)) ++zeros;
    unsigned folded = zeros == 32 ? reader.take(32) : zeros << width | reader.take(width);
    Long predicted = 0;
    UNROLLED(k, Order) predicted += (Long)weights[k] * past[k];
    UNROLLED(k, Order - 1) past[Order - 1 - k] = past[Order - 2 - k];
    past[0] = (predicted >> shift) + int(folded >> 1 ^ -(folded & 1));
    out[(Long)i * count + THREAD] = saturate<T>(past[0]);
  }
}

template <class I, int Lanes> __global__ __launch_bounds__(128, 6)
void expand_matches(const U8* const* inputs, const I* sizes, U8* const* outputs, const I* rooms, I* produced) {
  int chunk = THREAD / Lanes, lane = threadIdx.x % Lanes;
  const U8* in = inputs[chunk];
  U8* out = outputs[chunk];
  I read = 0, written = 0, size = sizes[chunk], room = rooms[chunk];
  auto extended = [&](I length) {
    for (bool more = length == 15; more && read < size; more = in[read++] == 255) length += in[read];
    return length;
  };
  while (read < size) {
    int token = in[read++];
    I literals = extended(token >> 4);
    if (literals > size - read || literals > room - written) { written = -1; break; }
    for (I i = lane; i < literals; i += Lanes) out[written + i] = in[read + i];
    read += literals + 2, written += literals;
    if (read > size) break;
    I distance = in[read - 2] | in[read - 1] << 8, length = extended(token & 15) + 4;
    if (distance == 0 || distance > written || length > room - written) { written = -1; break; }
    __syncwarp(__activemask());
    if (distance >= length) for (I i = lane; i < length; i += Lanes) out[written + i] = out[written - distance + i];
    else for (I i = lane; i < length; i += Lanes) out[written + i] = out[written - distance + i % distance];
    written += length;
  }
  if (lane == 0) produced[chunk] = written;
}

template <class T, class I> __global__
void parse_numbers(const char* text, const I* starts, int count, char point, T* out, U8* valid) {
  enum { Start, Whole, Fraction, ExponentSign, Exponent, Failed };
  GRID_STRIDE(field, count) {
    int state = Start, scale = 0, exponent = 0, digits = 0;
    bool negative = false, shrinking = false;
    Word mantissa = 0;
    for (I i = starts[field]; i < starts[field + 1] && state != Failed; ++i) {
      char c = text[i];
      if (c >= '0' && c <= '9') {
        if (state >= ExponentSign) { exponent = min(exponent * 10 + c - '0', 9999), state = Exponent; continue; }
        if (mantissa < ~0ull / 16)
          mantissa = mantissa * 10 + c - '0', scale -= state == Fraction; else scale += state != Fraction;
        state = max(state, (int)Whole), ++digits;
      } else if ((c == '-' || c == '+') && state == Start) negative = c == '-', state = Whole;
      else if ((c == '-' || c == '+') && state == ExponentSign) shrinking = c == '-', state = Exponent;
      else if (c == point && state <= Whole) state = Fraction;
      else if ((c | 32) == 'e' && digits && state <= Fraction) state = ExponentSign;
      else if (c != ' ' || state != Start) state = Failed;
    }
    valid[field] = digits && state != Failed && state != ExponentSign;
    double value = mantissa * exp10(double(scale + (shrinking ? -exponent : exponent)));
    out[field] = rounded<T>(negative ? -value : value, TowardZero);
  }
}

template <class W> DEV W rotated(W v, int by) { return v << by | v >> (8 * sizeof(W) - by); }
template <class W, int Lanes, int Rounds> __global__
void hash_records(const U8* data, const Long* starts, int count, W seed, W* out) {
  if (THREAD >= count) return;
  Long length = starts[THREAD + 1] - starts[THREAD];
  const U8* in = data + starts[THREAD];
  W state[Lanes];
  UNROLLED(k, Lanes) state[k] = seed + W(0x9e3779b97f4a7c15) * (k + 1) ^ length;
  for (Long left = length; left >= 0; left -= sizeof state, in += sizeof state) {
    if (left >= sizeof state && (size_t)in % sizeof(W) == 0) UNROLLED(k, Lanes) state[k] ^= ((const W*)in)[k];
    else UNROLLED(k, Lanes) for (int b = 0; b < sizeof(W) && Long(k * sizeof(W) + b) < left; ++b)
      state[k] ^= W(in[k * sizeof(W) + b]) << 8 * b;
    UNROLLED(round, Rounds) UNROLLED(k, Lanes) {
      W &a = state[k], &b = state[(k + 1 + round % (Lanes - 1)) % Lanes];
      a += b, b = rotated(b, 7 + 6 * (k % 4)) ^ a;
    }
  }
  UNROLLED(k, Lanes / 2) out[k * count + THREAD] = state[k] ^ state[k + Lanes / 2];
}

template <class T, int States> __global__ __launch_bounds__(128)
void viterbi(const Complex<signed char>* symbols, int n, int count, int2 generators, unsigned* choices, U8* bits) {
  if (THREAD >= count) return;
  T cost[States], next[States];
  UNROLLED(s, States) cost[s] = s ? 1000 : 0;
  for (int i = 0; i < n; ++i) {
    auto soft = symbols[(Long)i * count + THREAD];
    auto branch = [&](int r) {
      return T((__popc(r & generators.x) & 1 ? -soft.re : soft.re) + (__popc(r & generators.y) & 1 ? -soft.im : soft.im));
    };
    unsigned chosen = 0;
    UNROLLED(s, States) {
      T low = cost[s / 2] + branch(s), high = cost[(s + States) / 2] + branch(s + States);
      next[s] = min(low, high), chosen |= unsigned(high < low) << s;
    }
    UNROLLED(s, States) cost[s] = next[s] - next[0];
    choices[(Long)i * count + THREAD] = chosen;
  }
  for (Long at = Long(n - 1) * count + THREAD, s = 0; at >= 0; at -= count)
    bits[at] = s & 1, s = (s + (choices[at] >> s & 1) * States) / 2;
}

#define FUNCTIONS(T, F, Per) KEEP(scaled_function<T, F, Root, Per>) KEEP(scaled_function<T, F, Logarithm, Per>) \
  KEEP(scaled_function<T, F, Exponential, Per>) KEEP(scaled_function<T, F, Arctangent, Per>)
#define FIXED(T) KEEP(complex_fixed_product<T, 1, false>) KEEP(complex_fixed_product<T, 4, true>) KEEP(decode_blocks<T, 1>) \
  KEEP(decode_blocks<T, 3>) KEEP(rounded_quotient<T, Long>) KEEP(decode_residuals<T, 4 * sizeof(T)>)
#define SAMPLES(T, F, Size) KEEP(biquad_cascade<T, F, Size>) KEEP(apply_window<T, F>) KEEP(linear_prediction<T, F, 3 * Size>) \
  KEEP(convert_channels<T, short, F, Size>) KEEP(convert_channels<U8, T, F, 4>)
#define FILTERS(T) KEEP(polyphase_filter<T, 1>) KEEP(polyphase_filter<T, 6>)
FUNCTIONS(U8, float, 8) FUNCTIONS(short, float, 2) FUNCTIONS(int, double, 4) FIXED(short) FIXED(int) FOR_FOUR_TYPES(FILTERS)
SAMPLES(short, float, 2) SAMPLES(int, double, 1) SAMPLES(float, float, 6) SAMPLES(double, double, 4)
KEEP(rounded_quotient<U8, int>) KEEP(rounded_quotient<Long, Long>) KEEP(decode_residuals<short, 2>)
KEEP(decode_residuals<int, 32>) KEEP(biquad_cascade<short, double, 10>) KEEP(linear_prediction<short, float, 16>)
KEEP(largest_few<int, int, 1>) KEEP(largest_few<float, int, 8>) KEEP(largest_few<double, Long, 2>)
KEEP(largest_few<Long, Long, 12>) KEEP(largest_few<float, Long, 16>) KEEP(polyphase_filter<float, 12>)
KEEP(expand_matches<int, 32>) KEEP(expand_matches<Long, 32>) KEEP(expand_matches<int, 1>) KEEP(expand_matches<Long, 8>)
KEEP(parse_numbers<float, int>) KEEP(parse_numbers<double, Long>) KEEP(parse_numbers<int, int>)
KEEP(hash_records<unsigned, 4, 2>) KEEP(hash_records<unsigned, 16, 8>) KEEP(hash_records<Word, 4, 4>)
KEEP(hash_records<Word, 16, 6>) KEEP(viterbi<int, 4>) KEEP(viterbi<float, 16>) KEEP(viterbi<int, 32>)
