"""A pytest plugin for `--quick`, which runs a few cases of every test that is not marked `slow`.

Even without that option, the library's tests are only sampled on the "cpu" backend.
"""

import zlib
from collections import defaultdict

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="run a fixed sample of the cases, unless a path, -k or -m chooses the tests",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes seconds on two cores, so --quick leaves it out")


def sample(items):
    """Returns one case of each test function on each backend, and on each device.

    The case whose name has the least hash is taken, so that the sample is the same on each run, and the
    backends mostly get different cases.
    """
    groups = defaultdict(list)
    for item in items:
        groups[item.nodeid.partition("[")[0], *places(item)].append(item)
    return {min(cases, key=lambda item: zlib.crc32(item.nodeid.encode())) for cases in groups.values()}


def places(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return [params.get(fixture) for fixture in ("backend", "cpu_backend", "interpreter", "device")]


def is_costly_on_cpu(item):
    """These compile many kernels for the "cpu" backend, or have it repeat the emulator's work."""
    return "cpu" in places(item)[:2] and item.path.parent.name in ("experimental", "kernels")


def pytest_collection_modifyitems(config, items):
    is_chosen = config.args_source == pytest.Config.ArgsSource.ARGS
    if is_chosen or config.option.keyword or config.option.markexpr:
        return
    costly = {*filter(is_costly_on_cpu, items)}
    if config.option.quick:
        kept = sample(x for x in items if not (x in costly or x.get_closest_marker("slow")))
    else:
        kept = {*items} - costly | sample(costly)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
