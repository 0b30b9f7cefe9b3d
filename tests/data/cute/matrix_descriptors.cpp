// Prints, for each of CuTe's canonical shared-memory layouts and each MMA along K, one line:
//   instruction, element bytes, MN-major, swizzle, K first, the descriptor, its start address,
//   and the address of every element, with K fastest.
// On the host CuTe leaves the descriptor's own start at 0, and prints an error that says so.
#include <cstdio>
#include <cute/tensor.hpp>

using namespace cute;

constexpr int kRows = 128, kKBytes = 256, kMmaKBytes = 32;
alignas(1024) static char shared[kRows * kKBytes];

template <bool Tcgen05, class T, bool MnMajor, bool KFirst, class Atom>
void print_in_order(const char* swizzle, Atom atom) {
  using MmaK = Int<kMmaKBytes / sizeof(T)>;
  using Order = conditional_t<KFirst, Step<_2, _1>, Step<_1, _2>>;
  auto layout = tile_to_shape(atom, Shape<Int<kRows>, Int<kKBytes / sizeof(T)>>{}, Order{});
  auto stage = make_tensor(make_smem_ptr(reinterpret_cast<T*>(shared)), layout);
  for (int step = 0; step < kKBytes / kMmaKBytes; ++step) {
    auto tile = local_tile(stage, Shape<Int<kRows>, MmaK>{}, make_coord(0, step));
    unsigned long long descriptor;
    if constexpr (Tcgen05)
      descriptor = UMMA::make_umma_desc<MnMajor ? UMMA::Major::MN : UMMA::Major::K>(tile);
    else
      descriptor = GMMA::make_gmma_desc<MnMajor ? GMMA::Major::MN : GMMA::Major::K>(tile);
    const auto offset = [](const void* at) { return static_cast<const char*>(at) - shared; };
    std::printf("%s %zu %d %s %d %llu %td", Tcgen05 ? "tcgen05" : "wgmma", sizeof(T), MnMajor,
                swizzle, KFirst, descriptor, offset(raw_pointer_cast(tile.data())));
    for (int row = 0; row < kRows; ++row)
      for (int k = 0; k < MmaK{}; ++k) std::printf(" %td", offset(&tile(row, k)));
    std::puts("");
  }
}

template <bool Tcgen05, class T, bool MnMajor, class Atom>
void print_layout(const char* swizzle, Atom atom) {
  print_in_order<Tcgen05, T, MnMajor, MnMajor>(swizzle, atom);  // As TMA's boxes lie.
  if constexpr (sizeof(T) == 2 && !Tcgen05)  // One type is enough; each takes seconds to compile.
    print_in_order<Tcgen05, T, MnMajor, !MnMajor>(swizzle, atom);
}

template <bool Tcgen05, class T>
void print_type() {
  print_layout<Tcgen05, T, false>("none", GMMA::Layout_K_INTER_Atom<T>{});
  print_layout<Tcgen05, T, false>("32B", GMMA::Layout_K_SW32_Atom<T>{});
  print_layout<Tcgen05, T, false>("64B", GMMA::Layout_K_SW64_Atom<T>{});
  print_layout<Tcgen05, T, false>("128B", GMMA::Layout_K_SW128_Atom<T>{});
  if constexpr (sizeof(T) == 2 || (Tcgen05 && sizeof(T) == 1)) {
    print_layout<Tcgen05, T, true>("none", GMMA::Layout_MN_INTER_Atom<T>{});
    print_layout<Tcgen05, T, true>("32B", GMMA::Layout_MN_SW32_Atom<T>{});
    print_layout<Tcgen05, T, true>("64B", GMMA::Layout_MN_SW64_Atom<T>{});
    print_layout<Tcgen05, T, true>("128B", GMMA::Layout_MN_SW128_Atom<T>{});
  } else if constexpr (Tcgen05) {
    print_layout<Tcgen05, T, true>("128B_atom32", UMMA::Layout_MN_SW128_32B_Atom<T>{});
  }
}

int main() {
  print_type<false, uint8_t>(), print_type<false, uint16_t>(), print_type<false, uint32_t>();
  print_type<true, uint8_t>(), print_type<true, uint16_t>(), print_type<true, uint32_t>();
}
