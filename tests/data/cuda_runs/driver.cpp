// Cases of the driver's API. Each is correct unless it says otherwise. None has run on a GPU.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstring>

#include "cases.h"

#define HEAD ".version 8.0\n.target sm_80\n.address_size 64\n"
#define STORE_KERNEL(declaration, computation)                                          \
  HEAD declaration                                                                      \
  ".visible .entry store(.param .u8 small, .param .u64 out, .param .u32 value) {\n"     \
  ".reg .b32 v, w; .reg .b64 p; ld.param.u64 p, [out]; ld.param.u32 v, [value];\n"      \
  computation "st.u32 [p], v; ret; }\n"

const char* const plain = STORE_KERNEL(".global .u32 more = 1;\n", "ld.u32 w, [more]; add.u32 v, v, w;");
const char* const caller = STORE_KERNEL(
    ".extern .func (.param .b32 y) twice(.param .b32 x);\n",
    "{ .param .b32 x; .param .b32 y; st.param.b32 [x], v; call (y), twice, (x); ld.param.b32 v, [y]; }");
const char* const callee = HEAD
    ".visible .func (.param .b32 y) twice(.param .b32 x) {\n"
    ".reg .b32 v; ld.param.b32 v, [x]; add.u32 v, v, v; st.param.b32 [y], v; ret; }\n";

CUcontext start() {
  CUcontext context;
  OK(cuInit(0));
  OK(cuCtxCreate(&context, nullptr, 0, 0));
  return context;
}

int stored(CUfunction kernel, int value, bool as_buffer = false) {
  struct { char small; CUdeviceptr out; int value; } parameters = {0, 0, value};
  size_t size = sizeof parameters;
  OK(cuMemAlloc(&parameters.out, 4));
  void* pointers[] = {&parameters.small, &parameters.out, &parameters.value};
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &parameters, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   CU_LAUNCH_PARAM_END};
  OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, as_buffer ? 0 : pointers, as_buffer ? extra : 0));
  OK(cuMemcpyDtoH(&value, parameters.out, 4));
  OK(cuMemFree(parameters.out));
  return value;
}

CASE(a_module_from_ptx) {
  CUcontext context = start(), current;
  CUmodule module;
  CUfunction kernel;
  CUdeviceptr more;
  OK(cuModuleLoadData(&module, plain));
  OK(cuModuleGetFunction(&kernel, module, "store"));
  EXPECT(stored(kernel, 5) == 6);
  OK(cuModuleGetGlobal(&more, nullptr, module, "more"));
  OK(cuMemsetD16(more, 0x0102, 2));
  EXPECT(stored(kernel, 5, true) == 0x01020107);
  OK(cuModuleUnload(module));
  OK(cuCtxPopCurrent(&current));
  EXPECT(current == context);
  OK(cuCtxDestroy(context));
}

CASE(a_library_and_its_attributes) {
  start();
  CUlibrary library;
  CUkernel kernel;
  CUfunction function;
  size_t offset, size;
  int registers, grid, block;
  OK(cuLibraryLoadData(&library, plain, 0, 0, 0, 0, 0, 0));
  OK(cuLibraryGetKernel(&kernel, library, "store"));
  OK(cuKernelGetFunction(&function, kernel));
  OK(cuFuncGetParamInfo(function, 2, &offset, &size));
  OK(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
  auto smem = [](int threads) { return size_t(100) * threads; };
  OK(cuOccupancyMaxPotentialBlockSize(&grid, &block, function, smem, 0, 0));
  EXPECT(offset == 16 && size == 4 && registers > 0 && smem(block) <= 48 << 10);
  EXPECT(grid * block == 132 * 2048 && stored(function, 1) == 2);
}

CASE(a_managed_variable_is_the_hosts_too) {
  start();
  CUmodule module;
  CUfunction kernel;
  CUdeviceptr more;
  OK(cuModuleLoadData(&module, STORE_KERNEL(".global .attribute(.managed) .align 4 .u32 more = 7;\n",
                                            "ld.u32 w, [more]; add.u32 v, v, w;")));
  OK(cuModuleGetFunction(&kernel, module, "store"));
  OK(cuModuleGetGlobal(&more, nullptr, module, "more"));
  *(int*)more *= 2;
  EXPECT(stored(kernel, 1) == 15);
}

CASE(the_linker_joins_modules) {
  start();
  CUlinkState link;
  CUmodule module;
  CUfunction kernel;
  void* image;
  OK(cuLinkCreate(0, nullptr, nullptr, &link));
  for (const char* ptx : {caller, callee})
    OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, (void*)ptx, strlen(ptx) + 1, "", 0, nullptr, nullptr));
  OK(cuLinkComplete(link, &image, nullptr));
  OK(cuModuleLoadData(&module, image));
  OK(cuLinkDestroy(link));
  OK(cuModuleGetFunction(&kernel, module, "store"));
  EXPECT(stored(kernel, 21) == 42);
}

CASE(rows_are_copied) {
  start();
  CUdeviceptr rows;
  size_t pitch;
  int host[2][3] = {};
  OK(cuMemAllocPitch(&rows, &pitch, 16, 3, 4));
  OK(cuMemsetD2D32(rows, pitch, 1, 4, 3));
  OK(cuMemsetD32(rows + 2 * pitch + 8, 9, 1));
  CUDA_MEMCPY2D copy = {4, 1, CU_MEMORYTYPE_DEVICE, nullptr, rows, nullptr, pitch};
  copy.dstMemoryType = CU_MEMORYTYPE_HOST, copy.dstHost = host, copy.dstPitch = 12;
  copy.WidthInBytes = 8, copy.Height = 2;
  OK(cuMemcpy2D(&copy));
  const int expected[2][3] = {{1, 1, 0}, {1, 9, 0}};
  EXPECT(!memcmp(host, expected, sizeof host));
}

CASE(functions_are_found_by_name_and_version) {
  void* function;
  CUdriverProcAddressQueryResult found;
  const char* name;
  OK(cuGetProcAddress("cuMemAlloc", &function, 12000, 0, &found));
  EXPECT(function == (void*)cuMemAlloc && found == CU_GET_PROC_ADDRESS_SUCCESS);
  OK(cuGetProcAddress("cuNoSuchThing", &function, 12000, 0, &found));
  EXPECT(!function && found == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  OK(cuGetErrorName(CUDA_ERROR_INVALID_HANDLE, &name));
  EXPECT(!strcmp(name, "CUDA_ERROR_INVALID_HANDLE"));
}

CASE(wide_tensor_map) {
  start();
  CUtensorMap map, moved;
  CUdeviceptr data;
  OK(cuMemAlloc(&data, 8192));
  const cuuint64_t dims[] = {64, 8, 2, 2}, strides[] = {128, 1024, 2048};
  const cuuint32_t ones[] = {1, 1, 1, 1};
  const auto encode = [&](CUtensorMap* target, CUdeviceptr address) {
    return cuTensorMapEncodeIm2colWide(
        target, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 4, (void*)address, dims, strides, -1, -1, 64, 16,
        ones, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_IM2COL_WIDE_MODE_W,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  OK(encode(&map, data + 4096));
  OK(encode(&moved, data));
  OK(cuTensorMapReplaceAddress(&moved, (void*)(data + 4096)));
  EXPECT(!std::memcmp(&map, &moved, sizeof map));
  OK(cuMemFree(data));
}

// These have a fault, unless they are run as `mended`.

CASE(no_context) {
  CUdeviceptr memory;
  start();
  if (!mended) OK(cuCtxSetCurrent(nullptr));
  EXPECT(cuMemAlloc(&memory, 4) == (mended ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT));  // here
}

CASE(tensor_map) {
  start();
  CUtensorMap map;
  CUdeviceptr data;
  OK(cuMemAlloc(&data, 4096));
  const cuuint64_t dims[] = {25, 8}, strides[] = {mended ? 112u : 100u};
  const cuuint32_t box[] = {8, 4}, ones[] = {1, 1};
  const CUresult result = cuTensorMapEncodeTiled(  // here
      &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, (void*)data, dims, strides, box, ones,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  EXPECT(result == (mended ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE));
  for (size_t byte = 0; mended && byte < sizeof map; byte++) std::printf("%02x", ((uint8_t*)&map)[byte]);
  std::puts("");
}
