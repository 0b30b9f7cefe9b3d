// For sm_100a. The odd block of a pair gathers four rows, and signals the even block's mbarrier.
// Once that has completed, it scatters them to other rows.
#include "async.cuh"

extern "C" __global__ void __cluster_dims__(2, 1, 1) gather(MAP in, MAP out) {
  __shared__ alignas(1024) int rows[4][32];
  __shared__ uint64_t full;
  bool is_even = blockIdx.x == 0, leader = threadIdx.x == 0;
  if (is_even && leader) {
    INIT(&full, 1);
    PROXY_FENCE();
    ARRIVE_EXPECT(&full, 512);
  }
  CLUSTER_SYNC();
  if (!is_even && leader) {
    uint32_t even_full = __cvta_generic_to_shared(&full) & 0xFEFFFFFF;  // As CUTLASS does it.
    PTX("cp.async.bulk.tensor.2d.tile::gather4.cta_group::2" TO_SHARED " [%0], [%1, {8, 5, 0, 99, 2}], [%2];",
        AT(rows), "l"(&in), "r"(even_full));
  }
  if (is_even) WAIT(&full, 0);
  CLUSTER_SYNC();
  if (!is_even && leader) {
    PTX("cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group [%0, {16, 7, 1, 3, 4}], [%1];",
        "l"(&out), AT(rows));
    COMMIT();
    WAIT_WRITTEN();
  }
}
