/* As much of CUDA's driver as Triton's launcher calls. It keeps a launch's first parameter. */
#include <string.h>

#include "cuda.h"

unsigned char first_parameter[8];
int first_parameter_size;

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = (CUcontext)1;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **parameters,
                          void **extra) {
  memcpy(first_parameter, parameters[0], first_parameter_size);
  return CUDA_SUCCESS;
}
