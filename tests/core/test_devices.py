import subprocess
from dataclasses import replace

import pytest

from gputool_core.arch import Arch
from gputool_core.devices import GPUS, find_device
from gputool_core.errors import RuleError
from support.ptx import kernel, module
from support.toolkit import tool


@pytest.mark.parametrize("name", ["sm_90", "sm90", "90", "9.0", "compute_90", "SM_90", " sm_90A "])
def test_an_architecture_has_many_spellings(name):
    assert find_device(name).arch.number == 90


@pytest.mark.parametrize(
    ("name", "arch", "sms"),
    [
        ("Tesla V100-SXM2-16GB", 70, 80),
        ("t4", 75, 40),
        ("A10", 86, 72),
        ("NVIDIA A100 80GB PCIe", 80, 108),
        ("L4", 89, 58),
        ("l40s", 89, 142),
        ("NVIDIA H100 80GB HBM3", 90, 132),
        ("H100-PCIe", 90, 114),
        ("H200", 90, 132),
        ("B200", 100, 148),
        ("NVIDIA B300 SXM6 AC", 103, 148),
        ("RTX3090", 86, 82),
        ("NVIDIA GeForce RTX 4090", 89, 128),
        ("rtx 5090", 120, 170),
        ("NVIDIA GeForce RTX 5060 Ti", 120, 36),
        ("NVIDIA GeForce RTX 5070 Ti Laptop GPU", 120, 46),
        ("NVIDIA GeForce RTX 5090 D v2", 120, 170),
        ("NVIDIA GeForce RTX 5090 Laptop GPU", 120, 82),
        ("Tesla P100-PCIE-16GB", 60, 56),
        ("NVIDIA RTX 6000 Ada Generation", 89, 142),
        ("NVIDIA GH200 144G HBM3e", 90, 132),
        ("NVIDIA H100 NVL", 90, 132),
        ("NVIDIA A10G", 86, 80),
        ("NVIDIA GB10", 121, 48),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 120, 188),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 120, 188),
        ("sm_101", 110, None),
    ],
)
def test_gpus_are_found_by_the_names_people_and_nvidia_smi_use(name, arch, sms):
    device = find_device(name)
    assert (device.arch.number, device.sm_count) == (arch, sms)


def test_no_gpu_hides_another():
    assert all(find_device(name) is device for name, device in GPUS.items())


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("sm_91", "sm_90"), ("sm_80a", "sm_80"), ("RTX 4090 Ti", "RTX 4090")],
)
def test_an_unknown_name_is_an_error_with_the_nearest_match(name, nearest):
    with pytest.raises(RuleError, match=f"the nearest is {nearest}\\b"):
        find_device(name)


@pytest.mark.parametrize("name", ["A1000", "RTX A400", "T400", "RTX 6000", "RTX 2090", "sm_130"])
def test_no_gpu_of_another_architecture_is_suggested(name):
    with pytest.raises(RuleError) as refusal:
        find_device(name)
    assert "nearest" not in str(refusal.value)


def test_a_gpus_gpcs_hold_all_its_sms():
    known = [gpu for gpu in GPUS.values() if gpu.sms_per_gpc]
    assert [sum(gpu.sms_per_gpc) for gpu in known] == [gpu.sm_count for gpu in known] != []


def test_a_custom_device_must_make_sense():
    with pytest.raises(RuleError, match="register_partitions is 0"):
        replace(find_device("H100"), register_partitions=0)


@pytest.mark.parametrize("target", ["sm_86", "sm_90", "sm_90a", "sm_100f", "sm_101a", "sm_120f"])
def test_ptx_runs_where_ptxas_can_compile_it(target):
    text = module(kernel(), target=target).encode()
    for gpu in ("sm_80", "sm_87", "sm_90a", "sm_100a", "sm_103a", "sm_110a", "sm_121a"):
        command = [tool("ptxas"), "-arch", gpu, "-", "-o", "/dev/null"]
        compiles = subprocess.run(command, input=text, capture_output=True).returncode == 0
        assert Arch.parse(target).ptx_runs_on(Arch.parse(gpu)) == compiles, gpu
