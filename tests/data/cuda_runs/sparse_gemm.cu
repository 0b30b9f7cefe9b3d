// CUTLASS's sparse GEMM, compared with the dense product of what its own host code uncompresses.
// M and K end within a tile, where it fills A and the metadata with zeros.

// CCCL wants the runtime's headers to be of nvcc's own minor version, and the tests pin later ones.
#undef CUDART_VERSION
#define CUDART_VERSION (1000 * __CUDACC_VER_MAJOR__ + 10 * __CUDACC_VER_MINOR__)

#include <cutlass/gemm/device/gemm_sparse.h>
#include <cutlass/util/host_reorder.h>
#include <cutlass/util/host_tensor.h>
#include <cutlass/util/host_uncompress.h>
#include <cutlass/util/reference/host/tensor_fill.h>

using namespace cutlass;
using gemm::GemmShape;
using layout::ColumnMajor;
using layout::RowMajor;

template <class Input, class Sum>
int wrong_sums() {
  constexpr int kStep = 512 / sizeof_bits<Input>::value, kM = 96, kN = 64, kK = 5 * kStep;
  using Gemm = gemm::device::SparseGemm<
      Input, RowMajor, Input, ColumnMajor, Sum, RowMajor, Sum, arch::OpClassTensorOp, arch::Sm80,
      GemmShape<64, 64, 2 * kStep>, GemmShape<32, 32, 2 * kStep>, GemmShape<16, 8, kStep>,
      epilogue::thread::LinearCombination<Sum, 4>,
      gemm::threadblock::GemmIdentityThreadblockSwizzle<>, 3>;
  constexpr int kWords = kK / 2 / Gemm::kElementsPerElementE;

  HostTensor<Input, RowMajor> a({kM, kK / 2}), whole_a({kM, kK});
  HostTensor<Input, ColumnMajor> b({kK, kN});
  HostTensor<Sum, RowMajor> d({kM, kN});
  HostTensor<typename Gemm::ElementE, RowMajor> metadata({kM, kWords});
  HostTensor<typename Gemm::ElementE, typename Gemm::LayoutE> reordered({kM, kWords});
  reference::host::TensorFillRandomUniform(a.host_view(), 1, 3, -3, 0);
  reference::host::TensorFillRandomUniform(b.host_view(), 2, 3, -3, 0);
  reference::host::TensorFillRandomSparseMeta(metadata.host_view(), 3, Gemm::kMetaSizeInBits);
  reorder_meta(reordered.host_ref(), metadata.host_ref(), {kM, kN, kWords});
  uncompress(whole_a.host_ref(), a.host_ref(), metadata.host_ref(), kM, kK);
  a.sync_device(), b.sync_device(), reordered.sync_device();

  const typename Gemm::Arguments arguments{{kM, kN, kK},   a.device_ref(), b.device_ref(),
                                           d.device_ref(), d.device_ref(), reordered.device_ref()};
  if (Gemm{}(arguments) != Status::kSuccess) return kM * kN;
  d.sync_host();

  int wrong = 0;
  for (int m = 0; m < kM; ++m)
    for (int n = 0; n < kN; ++n) {
      float sum = 0;
      for (int k = 0; k < kK; ++k) sum += float(whole_a.at({m, k})) * float(b.at({k, n}));
      wrong += sum != d.at({m, n});
    }
  return wrong;
}

int main() {
  return wrong_sums<half_t, float>() || wrong_sums<tfloat32_t, float>() || wrong_sums<int8_t, int>();
}
