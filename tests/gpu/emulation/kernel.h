// What a kernel's source takes from CUDA, for a C++ compiler. `threads.cpp` runs the threads.
struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx, gridDim;
void __syncthreads();
unsigned long long exchange(unsigned mask, unsigned long long value, int lane);
}
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static  // blocks run one after the other

template <class To, class From> To same_bits(From value) {
  union { unsigned long long all; From from; To to; } both = {0};
  both.from = value;
  return both.to;
}
template <class T> T shuffle(unsigned mask, T value, int lane) {
  return same_bits<T>(exchange(mask, same_bits<unsigned long long>(value), lane));
}
#define LANE int(threadIdx.x % 32)
#define __syncwarp(mask) exchange(mask, 0, LANE)
#define __shfl_sync(mask, value, lane) shuffle(mask, +(value), lane)
#define __shfl_xor_sync(mask, value, bits) shuffle(mask, +(value), LANE ^ (bits))
#define __shfl_up_sync(mask, value, by) shuffle(mask, +(value), LANE < (by) ? LANE : LANE - (by))
#define __float_as_int(x) same_bits<int, float>(x)
#define __int_as_float(x) same_bits<float, int>(x)
#define __double_as_longlong(x) same_bits<long long, double>(x)
#define __longlong_as_double(x) same_bits<double, long long>(x)
#define __popcll __builtin_popcountll

// Threads take turns only at barriers, so plain code is atomic. The instruction for float32 flushes subnormals.
template <class T> T flushed(T x) { return x; }
inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? 0 : x; }
template <class T> T atomicAdd(T* at, T value) { T old = *at; *at = flushed(flushed(old) + flushed(value)); return old; }
template <class T> T atomicMax(T* at, T value) { T old = *at; *at = old < value ? value : old; return old; }
template <class T> T atomicCAS(T* at, T expected, T value) { T old = *at; if (old == expected) *at = value; return old; }

#define ONE(name) double name(double); float name##f(float);
#define TWO(name) double name(double, double); float name##f(float, float);
extern "C" {
ONE(acos) ONE(acosh) ONE(asin) ONE(asinh) ONE(atan) ONE(atanh) ONE(cbrt) ONE(ceil) ONE(cos) ONE(cosh) ONE(erf)
ONE(erfc) ONE(exp) ONE(exp2) ONE(expm1) ONE(fabs) ONE(floor) ONE(log) ONE(log10) ONE(log1p) ONE(log2) ONE(rint)
ONE(sin) ONE(sinh) ONE(sqrt) ONE(tan) ONE(tanh) ONE(trunc)
TWO(atan2) TWO(copysign) TWO(fmod) TWO(hypot) TWO(nextafter) TWO(pow)
double fma(double, double, double); float fmaf(float, float, float);
double ldexp(double, int); float ldexpf(float, int);
}

// A launch passes the address of each argument. CUDA would not notice one of the wrong type, but the emulation does.
template <class T> constexpr char code = '0' + sizeof(T);
template <> constexpr char code<float> = 'f';
template <> constexpr char code<double> = 'd';
template <class... T> constexpr char codes[] = {code<T>..., 0};
template <class... T> const char* signature(void (*)(T...)) { return codes<T...>; }
template <int... N> struct Positions {};
template <class... T, int... N> void call(void (*kernel)(T...), void** arguments, Positions<N...>) {
  kernel(*(T*)arguments[N]...);
}
template <class... T> void call(void (*kernel)(T...), void** arguments) {
  call(kernel, arguments, Positions<__integer_pack(int(sizeof...(T)))...>());
}
#define EXPORT(kernel) \
  extern "C" void kernel##_thread(void** arguments) { call(kernel, arguments); } \
  extern "C" const char* kernel##_signature() { return signature(kernel); }
