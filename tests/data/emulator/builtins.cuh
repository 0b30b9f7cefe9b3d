// Lets CUDA 13.0's compiler use 13.5's headers, which name builtins that it does not have.
#undef CUDART_VERSION
#define CUDART_VERSION 13000  // libcu++ insists that the two agree.

#define BUILTIN(T, name, instruction)                          \
  extern "C" __device__ __forceinline__ T name(T a, T b, T c) { \
    asm(instruction " %0, %1, %0, %2;" : "+r"(a) : "r"(b), "r"(c)); \
    return a;                                                  \
  }
BUILTIN(unsigned, __nv_fshl_wrap_impl, "shf.l.wrap.b32")
BUILTIN(unsigned, __nv_fshr_wrap_impl, "shf.r.wrap.b32")
BUILTIN(int, __nv_idp4a_s_s_impl, "dp4a.s32.s32")
#undef BUILTIN
