import numpy as np
import pytest

from gputool_core.emulator import run_kernel
from support.cuda_kernels import ptx_of

SOURCE = """
#include <cuda/ptx>
using namespace cuda::ptx;
__global__ void take_over(int* done_by, int* times) {
  __shared__ uint4 response;
  __shared__ uint64_t full;
  int x = blockIdx.x, y = blockIdx.y;
  mbarrier_init(&full, 1);
  for (int phase = 0;; phase ^= 1) {
    done_by[y * gridDim.x + x] = blockIdx.y * gridDim.x + blockIdx.x;
    ++times[y * gridDim.x + x];
    fence_proxy_async();
    mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, &full, 16);
    clusterlaunchcontrol_try_cancel(&response, &full);
    while (!mbarrier_try_wait_parity(&full, phase)) {}
    if (!clusterlaunchcontrol_query_cancel_is_canceled(response)) return;
    x = clusterlaunchcontrol_query_cancel_get_first_ctaid_x<int>(response);
    y = clusterlaunchcontrol_query_cancel_get_first_ctaid_y<int>(response);
  }
}
"""


@pytest.mark.parametrize("seed", range(4))
def test_running_blocks_take_over_the_rest_of_the_grid_once_each(seed):
    done_by, times = np.zeros((2, 35), "i4")
    ptx = ptx_of(SOURCE, arch="sm_100a")
    assert run_kernel(ptx, grid=(7, 5), block=1, args=[done_by, times], seed=seed).findings == ()
    assert list(times) == [1] * 35
    assert set(done_by) == set(range(seed + 1))
