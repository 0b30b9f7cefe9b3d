// Prints CuTe's fragment layouts, one a line: a name, a shape, a colon, and every value with the
// last index fastest.
#include <cstdio>
#include <cute/tensor.hpp>
#include <cute/atom/mma_traits_sm120_sparse.hpp>
#include <cute/atom/mma_traits_sm90_gmma_sparse.hpp>

using namespace cute;

template <class Value>
void show(const char* name, const char* part, int rows, int columns, Value value) {
  std::printf("%s%s %d %d :", name, part, rows, columns);
  for (int row = 0; row < rows; ++row)
    for (int column = 0; column < columns; ++column) std::printf(" %d", int(value(row, column)));
  std::puts("");
}

template <class Layout>
void show(const char* name, const char* part, Layout layout) {
  show(name, part, size<0>(layout), size<1>(layout), layout);
}

// From a thread and a value to an element of A (m, k), B (n, k) or C (m, n), column-major.
template <class Traits>
void show_mma(const char* name) {
  show(name, ".threads", 1, size(typename Traits::ThrID{}),
       [](int, int thread) { return typename Traits::ThrID{}(thread); });
  show(name, ".a", typename Traits::ALayout{});
  show(name, ".b", typename Traits::BLayout{});
  show(name, ".c", typename Traits::CLayout{});
}

// From a thread and a bit, of its row or its registers, to a bit of the matrices.
template <class Traits>
void show_matrix_move(const char* name) {
  show(name, ".source", typename Traits::SrcLayout{});
  show(name, ".target", typename Traits::DstLayout{});
}

// From a thread and 16 bits of its registers to `lane << 21 | bit` in tensor memory.
template <class Traits>
void show_tensor_load(const char* name) {
  const typename Traits::DstLayout registers;
  show(name, "", 32, size<1>(registers) / 16, [&](int thread, int half) {
    return typename Traits::ValID{}(registers(thread, 16 * half));
  });
}

// For each bit of tensor memory that starts a word: its address, and its bit in the source.
template <class Traits>
void show_tensor_copy(const char* name) {
  const typename Traits::ValID addresses;
  std::printf("%s %d 2 :", name, int(size(addresses)) / 32);
  for (int bit = 0; bit < size(addresses); ++bit)
    if (addresses(bit) % 32 == 0)
      std::printf(" %d %d", int(addresses(bit)), int(typename Traits::SrcLayout{}(0, bit)));
  std::puts("");
}

// From (m, n) to `lane << 16 | column`.
template <int Blocks, int Rows, UMMA::TmemAllocMode Mode = UMMA::TmemAllocMode::Interleaved>
void show_in_tensor_memory(const char* name) {
  using Fragment = UMMA::tmem_frg<float, float, Blocks, Mode>;
  const auto all = Fragment::make(Shape<Shape<Int<Rows>, _32>, _1, _1>{}).layout();
  show(name, "", layout<0>(all));
}

template <int Rows>
void show_weight_stationary(const char* name) {
  const auto all = UMMA::tmem_frg_ws_1sm<float>::make(Shape<Shape<Int<Rows>, _64>, _1, _1>{});
  show(name, "", layout<0>(all.layout()));
}

// From (m, k) to a place in tensor memory, in units that are the metadata's bits for an element.
template <class Element, int K>
void show_metadata(const char* name) {
  const auto all = UMMA::tmem_e_frg<Element>::make(Shape<Shape<_128, Int<K>>, _1, _1>{});
  show(name, "", layout<0>(all.layout()));
}

// From a row with its copies, and a part of K, to `lane << 18 | byte`.
template <bool IsA, UMMA::TmemAllocMode Mode>
void show_scales(const char* name) {
  using Fragment = UMMA::tmem_sf_frg<uint8_t, 16, 2, IsA, Mode>;
  const auto all = Fragment::make(Shape<Shape<_128, Shape<_16, _4>>, _1, _1>{}).layout();
  const auto one = layout<0>(all);
  show(name, "", size<0>(one), 4, [&](int row, int part) { return one(row, 16 * part); });
}

#define MMA(name) show_mma<MMA_Traits<name>>(#name)
#define MATRIX_MOVE(name) show_matrix_move<Copy_Traits<name>>(#name)
#define TENSOR_LOAD(shape) \
  show_tensor_load<Copy_Traits<SM100_TMEM_LOAD_##shape>>("load_" #shape); \
  show_tensor_load<Copy_Traits<SM100_TMEM_LOAD_##shape##_16b>>("load_" #shape "_packed")
#define TENSOR_COPY(shape) show_tensor_copy<Copy_Traits<SM100_UTCCP_##shape##_1cta>>("copy_" #shape)

int main() {
  MMA(SM70_8x8x4_F16F16F16F16_TN);
  MMA(SM70_8x8x4_F32F16F16F32_NT);
  MMA(SM80_16x8x8_F16F16F16F16_TN);
  MMA(SM80_16x8x16_F16F16F16F16_TN);
  MMA(SM80_16x8x16_F32BF16BF16F32_TN);
  MMA(SM80_16x8x4_F32TF32TF32F32_TN);
  MMA(SM80_16x8x8_F32TF32TF32F32_TN);
  MMA(SM80_8x8x4_F64F64F64F64_TN);
  MMA(SM90_16x8x4_F64F64F64F64_TN);
  MMA(SM90_16x8x8_F64F64F64F64_TN);
  MMA(SM90_16x8x16_F64F64F64F64_TN);
  MMA(SM80_8x8x16_S32S8S8S32_TN);
  MMA(SM80_16x8x16_S32S8S8S32_TN);
  MMA(SM80_16x8x32_S32S8S8S32_TN);
  MMA(SM89_16x8x32_F32E4M3E4M3F32_TN);
  MMA(SM80_8x8x32_S32S4S4S32_TN);
  MMA(SM80_16x8x32_S32S4S4S32_TN);
  MMA(SM80_16x8x64_S32S4S4S32_TN);
  MMA(SM80_8x8x128_S32U1U1S32_TN_XORPOPC);
  // CUTLASS 4.2 has a layout for m16n8k128 that does not compile.
  MMA(SM80_16x8x256_S32U1U1S32_TN_XORPOPC);

  show("wgmma.c8", "", GMMA::CLayout_64x8{});
  show("wgmma.c96", "", GMMA::CLayout_64x96{});
  show("wgmma.c256", "", GMMA::CLayout_64x256{});
  show("wgmma.a8", "", GMMA::ALayout_64x8{});
  show("wgmma.a16", "", GMMA::ALayout_64x16{});
  show("wgmma.a32", "", GMMA::ALayout_64x32{});

  using E2M1 = float_e2m1_t;
  using Scaled = MMA_Traits<
      SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<E2M1, E2M1, float, float_ue8m0_t, 32>>;
  show("scaled.a", "", Scaled::ALayout{});
  show("scaled.b", "", Scaled::BLayout{});
  show("scaled.a_factors", "", Scaled::SFALayout{});
  show("scaled.b_factors", "", Scaled::SFBLayout{});
  using Sparse8 = MMA_Traits<SM120::SPARSE::SM120_SPARSE_16x8x64_TN<E2M1, E2M1, float>>;
  using Sparse4 = MMA_Traits<SM120::BLOCKSCALED::SPARSE::SM120_SPARSE_16x8x128_TN_VS<
      E2M1, E2M1, float, float_ue8m0_t, 64>>;
  show_mma<Sparse8>("sparse8");
  show_mma<Sparse4>("sparse4");
  show("metadata.mma.8", "", Sparse8::ELayout{});
  show("metadata.mma.4", "", Sparse4::ELayout{});
  show("metadata.wgmma.8", "", GMMA::ELayout_64x64{});
  show("metadata.wgmma.16", "", GMMA::ELayout_64x32{});
  show("metadata.wgmma.32", "", GMMA::ELayout_64x16{});
  show_metadata<float, 16>("metadata.tcgen05.32");
  show_metadata<half_t, 32>("metadata.tcgen05.16");
  show_metadata<uint8_t, 64>("metadata.tcgen05.8");
  show_metadata<E2M1, 128>("metadata.tcgen05.4");
  show_weight_stationary<32>("stationary.32");
  show_weight_stationary<64>("stationary.64");

  MATRIX_MOVE(SM100_U8x8_LDSM_T);
  MATRIX_MOVE(SM100_U8x16_LDSM_T);
  MATRIX_MOVE(SM100_U8x4_STSM_T);
  MATRIX_MOVE(SM100_U8x8_STSM_T);
  MATRIX_MOVE(SM100_U8x16_STSM_T);
  MATRIX_MOVE(SM75_U32x1_LDSM_N);
  MATRIX_MOVE(SM75_U32x2_LDSM_N);
  MATRIX_MOVE(SM75_U32x4_LDSM_N);
  MATRIX_MOVE(SM75_U16x2_LDSM_T);
  MATRIX_MOVE(SM75_U16x4_LDSM_T);
  MATRIX_MOVE(SM75_U16x8_LDSM_T);
  MATRIX_MOVE(SM90_U32x1_STSM_N);
  MATRIX_MOVE(SM90_U32x2_STSM_N);
  MATRIX_MOVE(SM90_U32x4_STSM_N);
  MATRIX_MOVE(SM90_U16x2_STSM_T);
  MATRIX_MOVE(SM90_U16x4_STSM_T);
  MATRIX_MOVE(SM90_U16x8_STSM_T);

  TENSOR_LOAD(32dp32b4x);
  TENSOR_LOAD(16dp32b4x);
  TENSOR_LOAD(16dp64b4x);
  TENSOR_LOAD(16dp128b4x);
  TENSOR_LOAD(16dp256b4x);

  TENSOR_COPY(128dp256bit);
  TENSOR_COPY(128dp128bit);
  TENSOR_COPY(2x64dp128bitlw0213);
  TENSOR_COPY(2x64dp128bitlw0123);
  TENSOR_COPY(4x32dp128bit);

  using Mode = UMMA::TmemAllocMode;
  show_in_tensor_memory<1, 64>("matrix.1.64");
  show_in_tensor_memory<1, 128>("matrix.1.128");
  show_in_tensor_memory<2, 64>("matrix.2.64");
  show_in_tensor_memory<2, 128>("matrix.2.128");
  show_in_tensor_memory<2, 64, Mode::Duplicated>("matrix.duplicated");
  show_scales<true, Mode::ScaleFactorDuplicated4by1>("scales");
  show_scales<false, Mode::ScaleFactorDuplicated2by2>("scales.split");
}
