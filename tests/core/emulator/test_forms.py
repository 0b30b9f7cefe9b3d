"""Every form that ptxas accepts is emulated, or else named in the manual."""

import os
import re
import subprocess
from itertools import product

import pytest

from gputool_core.emulator.isa.builder import build_program
from gputool_core.emulator.isa.control import Refused
from gputool_core.emulator.isa.linking import Defined, LinkedCode
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.types import find_type
from support import DATA, ROOT
from support.toolkit import CUDA_12_PTXAS

_, *PARTS = re.split(r"^\[(\w+)\]\n", (DATA / "emulator" / "forms.txt").read_text(), flags=re.M)
TEMPLATES = {arch: text.splitlines() for arch, text in zip(PARTS[::2], PARTS[1::2], strict=True)}
MANUAL = (ROOT / "docs" / "run.md").read_text().partition("## What is not emulated")[2]
HEAD = """.version 8.8\n.target {}\n.address_size 64
.global .b32 g; .const .b32 c; .shared .align 8 .b64 s; .entry k() {{
.reg .b16 h; .reg .b32 r; .reg .b64 d; .reg .pred p; {}
"""
FIRST_LINE = HEAD.count("\n") + 1


def expanded(template):
    for choices in product(*(part.split("|") if n % 2 else [part] for n, part in _parts(template))):
        mnemonic, _, operands = "".join(choices).partition(" ")
        types = list(filter(None, map(find_type, mnemonic.split(".")[1:])))
        for mark, kind in zip("@$", types[:1] + types[-1:], strict=False):
            operands = operands.replace(mark, {32: "r", 64: "d", 128: "q"}.get(kind.bits, "h"))
        listed = re.sub(r"(\w)\*(\d)", lambda m: "{" + ", ".join(m[1] * int(m[2])) + "}", operands)
        yield f"{mnemonic} {listed};"


def _parts(template):
    return enumerate(re.split("[<>]", template))


def module_of(arch, forms):
    return HEAD.format(arch, ".reg .b128 q;" * (arch != "sm_60")) + "\n".join(forms) + "\n}"


def accepted(arch, forms):
    """ptxas names each line that it refuses, but a syntax error ends its reading."""
    while True:
        command = [CUDA_12_PTXAS, f"-arch={arch}", "-O0", "-", "-o", os.devnull]
        done = subprocess.run(command, input=module_of(arch, forms), capture_output=True, text=True)
        lines = {int(n) for n in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)}
        if not lines:
            return forms
        forms = [form for line, form in enumerate(forms, FIRST_LINE) if line not in lines]


def refusal(arch, form):
    """Only decoding is tried, since to make machine code of them all takes minutes."""
    (module,) = parse_ptx(module_of(arch, [form]))
    kernel = Defined(module, module.kernels["k"])
    program = build_program(LinkedCode((module,)), kernel, module.target.number, 1024, dict)
    return "".join(op.reason for op in program.ops if isinstance(op, Refused))


def is_named(form):
    """The manual's `a.b` names each form that has all of those parts."""
    parts = set(form.split()[0].rstrip(";").split("."))
    return any(set(name.split(".")) <= parts for name in re.findall(r"`([\w.:]+)`", MANUAL))


@pytest.mark.parametrize("arch", TEMPLATES)
def test_each_form_is_emulated_or_named_in_the_manual(arch):
    by_template = {template: list(expanded(template)) for template in TEMPLATES[arch]}
    forms = accepted(arch, [form for forms in by_template.values() for form in forms])
    assert [template for template, own in by_template.items() if not set(own) & set(forms)] == []

    refused = {form: reason for form in forms if (reason := refusal(arch, form))}
    assert {form: reason for form, reason in refused.items() if not is_named(form)} == {}
    assert [form for form in forms if is_named(form) and form not in refused] == []
