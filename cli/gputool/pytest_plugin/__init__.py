"""`pytest --gputool H100`. pytest loads this for every project, so it only declares the options."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gputool", "Triton kernels on an emulated GPU").addoption
    add("--gputool", metavar="GPU", help="Emulate this GPU, such as H100, and check every launch.")
    add(
        "--gputool-autotune",
        choices=("all", "first"),
        default="all",
        help="Check every configuration of an autotuned kernel, or only the first.",
    )
    add(
        "--gputool-timeout",
        type=float,
        metavar="SECONDS",
        help="Stop a test that is still launching kernels after this long. Default: 600.",
    )
    add("--gputool-no-races", action="store_true", help="Do not look for races.")
    add("--gputool-seed", type=int, metavar="N", help="Picks the schedule. Default: 0.")
    add("--gputool-strict", action="store_true", help="Warnings fail too.")
    add("--gputool-suppress", metavar="FILE.toml", help="Waive the findings that it lists.")
    add("--gputool-sarif", metavar="FILE", help="Write the findings as SARIF.")
    add("--gputool-coverage", metavar="FILE", help="Write the lines that ran, in lcov's format.")
    add("--gputool-html", metavar="FILE", help="Write the findings, counts and source as one page.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A `conftest.py` may already ask whether there is a GPU."""
    if early_config.known_args_namespace.gputool is not None:
        from gputool.pytest_plugin.session import start

        start(early_config)
