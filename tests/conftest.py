import importlib
import sys
import weakref

import pytest

import warpsimd as ws
from warpsimd.experimental import Card
from warpsimd.launch import program
from warpsimd.launch.arguments import Signature
from warpsimd.launch.replay import Replayer
from warpsimd.runtime import cards, recording
from warpsimd.runtime.backends import named_backend

pytest_plugins = ["tests.compile_check", "tests.quick_tier", "tests.random_programs.seeds"]

INTERPRETERS = ["python", "emulator", "lowered"]
CPU_BACKENDS = [*INTERPRETERS, "cpu"]
OLDER_CARDS = {75: Card(75, 40, 64 * 1024), 86: Card(86, 84, 99 * 1024)}  # a T4 and an A40


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, the tests that need a GPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU and CuPy")
    config.addinivalue_line("markers", "real_gpu: the same, and the simulated one will not do")
    config.addinivalue_line("markers", "sanitized: on the emulator, runs under ws.sanitize()")
    config.addinivalue_line("filterwarnings", "ignore:.* spills .* bytes of registers")


def pytest_itemcollected(item):
    if item.get_closest_marker("real_gpu"):
        item.add_marker("gpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ws.has_gpu():
        stop = pytest.fail if item.config.getoption("--require-gpu") else pytest.skip
        stop("needs an NVIDIA GPU and CuPy")


@pytest.fixture(autouse=True)
def environment(monkeypatch, pytestconfig):
    monkeypatch.delenv("WARPSIMD_BACKEND", raising=False)
    monkeypatch.setenv("WARPSIMD_CACHE_DIR", str(pytestconfig.cache.mkdir("cubins")))


@pytest.fixture(autouse=True)
def no_replay_outlives_its_test(monkeypatch):
    """A replay keeps the library's plan, which a test may have changed by patching a private constant."""
    replayers, record = weakref.WeakSet(), Replayer._replay_for
    monkeypatch.setattr(Replayer, "_replay_for", lambda self, run: replayers.add(self) or record(self, run))
    yield
    for replayer in replayers:
        replayer.__init__(replayer.function, replayer.names, replayer.run_time)


@pytest.fixture(params=[*CPU_BACKENDS, pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    is_sanitized = request.param == "emulator" and request.node.get_closest_marker("sanitized")
    with ws.sanitize() if is_sanitized else ws.backend(request.param):
        yield request.param


@pytest.fixture(params=CPU_BACKENDS)
def cpu_backend(request):
    with ws.backend(request.param):
        yield request.param


@pytest.fixture(params=INTERPRETERS)
def interpreter(request):
    """For faults that compiled code does not look for, such as a read of unwritten shared memory."""
    with ws.backend(request.param):
        yield request.param


@pytest.fixture
def pretend(monkeypatch):
    """Gives a function that makes every backend act as another card: a `Card`, or an older capability.

    90 leaves the card as it is. A real GPU cannot load another card's machine code, so it runs the PTX.
    """
    compile_cuda = program.compile_cuda

    def as_ptx(source, arch):
        binary = compile_cuda(source, arch)
        return binary._replace(cubin=binary.ptx.encode() + b"\0")

    def act_as(card):
        if card != 90:
            card = card if isinstance(card, Card) else OLDER_CARDS[card]
            monkeypatch.setattr(cards, "card_of", lambda device: card)
            if named_backend() == "cuda":
                monkeypatch.setattr(program, "compile_cuda", as_ptx)

    return act_as


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def full_calls(monkeypatch):
    """Grows with each launch that is checked in full, and not replayed."""
    calls, bind = [], Signature.bind

    def counted(*args):
        calls.extend([] if recording.log().is_dry else [None])
        return bind(*args)

    monkeypatch.setattr(Signature, "bind", counted)
    return calls


@pytest.fixture
def module(monkeypatch, tmp_path):
    """Gives a way to write a module, which other processes cannot import, and to load or reload it."""

    def load(text):
        (tmp_path / "shipped.py").write_text(text)
        importlib.invalidate_caches()
        known = sys.modules.get("shipped")
        return importlib.reload(known) if known else importlib.import_module("shipped")

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield load
    del sys.modules["shipped"]
