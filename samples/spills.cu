// A kernel whose launch bounds leave it too few registers, for docs/occupancy.md.
constexpr int kTaps = 44;

__device__ __forceinline__ float blend(float a, float b, float weight) { return a * b + weight; }

extern "C" __global__ void __launch_bounds__(1024, 2) filter(float* data, int steps) {
    float taps[kTaps];
#pragma unroll
    for (int i = 0; i < kTaps; i++) taps[i] = data[i * steps + threadIdx.x];
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < kTaps; i++) taps[i] = blend(taps[i], taps[(i + 7) % kTaps], data[step]);
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kTaps; i++) sum += taps[i];
    data[threadIdx.x] = __shfl_xor_sync(~0u, sum, 1);
}
