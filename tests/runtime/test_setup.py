"""What importing the package loads, what `python -m warpsimd` says, and what dev.py installs."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws
from tests.support import ROOT
from warpsimd.__main__ import main
from warpsimd.codegen.cuda.nvrtc import compile_cuda, has_nvrtc
from warpsimd.runtime import diagnose
from warpsimd.runtime.diagnose import CuPy, Nvrtc
from warpsimd.runtime.driver import Driver, Gpu

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
WORKING_CUPY = """
from types import SimpleNamespace as N
__version__ = "14.1.0"
cuda = N(driver=N(get_build_version=lambda: 12090), runtime=N(getDeviceCount=lambda: 1))
"""


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("needs the right to make symbolic links, which Windows withholds by default")


@pytest.fixture
def python(tmp_path):
    """Runs Python with only the package's dependencies, and with what the test puts in `tmp_path`."""
    link(tmp_path / "warpsimd", ROOT / "warpsimd")
    for module in np, ml_dtypes:
        for path in Path(module.__file__).parent.parent.glob(f"{module.__name__}*"):
            link(tmp_path / path.name, path)

    def run(*args, **variables):
        inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "CUDA_VISIBLE_DEVICES")}
        libraries = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
        environment = inherited | {"LD_LIBRARY_PATH": libraries} | variables
        command = [sys.executable, "-S", *args]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


@pytest.fixture
def add_package(tmp_path):
    def add(module, code, *distributions):
        (tmp_path / f"{module}.py").write_text(code)
        for name in distributions:
            (folder := tmp_path / f"{name.replace('-', '_')}-14.1.0.dist-info").mkdir()
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: 14.1.0\n")

    return add


@pytest.fixture
def add_driver(tmp_path):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")

    def add(version, capabilities="90", status=0, *options):
        macros = f"-DVERSION={version}", f"-DCAPABILITIES={capabilities}", f"-DSTATUS={status}"
        files = ROOT / "tests/runtime/mock_driver.c", "-o", tmp_path / "libcuda.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", *macros, *options, *files], check=True)

    return add


def parsed(report):
    facts, _, advice = report.partition("\n\n")
    return {line[:15].strip(): line[15:] for line in facts.splitlines()}, advice.splitlines()


def named_packages(advice):
    return [x.strip('"') for line in advice for x in line.partition("pip install ")[2].split()]


def test_importing_loads_no_framework(python, add_package):
    frameworks = {"cuda", "cupy", "dask", "jax", "torch"}
    for name in frameworks:
        add_package(name, "")
    loaded = python("-c", "import sys, warpsimd.experimental, warpsimd.kernels; print(*sys.modules)").split()
    assert frameworks & set(loaded) == set()


@pytest.mark.slow
def test_a_clone_with_no_symbolic_links(python, tmp_path):
    """git then writes a link's target into a plain file."""
    ignore = shutil.ignore_patterns("codegen", "kernels", "__pycache__")
    for folder in "warpsimd", "codegen", "kernels":
        shutil.copytree(ROOT / folder, tmp_path / "clone" / folder, ignore=ignore)
    for folder in "codegen", "kernels":
        (tmp_path / "clone/warpsimd" / folder).write_text(f"../{folder}")
    (tmp_path / "warpsimd").unlink()
    clone = str(tmp_path / "clone")
    assert clone in parsed(python("-m", "warpsimd", PYTHONPATH=clone))[0]["warpsimd"]
    script = "import numpy as np, warpsimd as ws; print(ws.kernels.cumsum(np.arange(4)))"
    assert python("-c", script, PYTHONPATH=clone, WARPSIMD_BACKEND="lowered") == "[0 1 3 6]\n"


def test_the_package_shows_none_of_its_imports():
    assert not hasattr(ws, "Any")
    assert not hasattr(ws, "import_module")


def test_without_torch_the_error_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; import warpsimd as ws; print('imported'); ws.torch"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert "warpsimd.torch needs PyTorch: pip install torch" in done.stderr


def test_the_report_sees_the_gpus_with_no_cupy(python, add_driver, add_package):
    add_driver(12080, "86,120")
    add_package("torch", "raise SystemExit('imported')", "torch")
    facts, advice = parsed(python("-m", "warpsimd"))
    assert facts["Driver"] == "CUDA 12.8"
    assert (facts["GPU 0"], facts["GPU 1"]) == ("Mock A, sm_86, 16.0 GiB", "Mock B, sm_120, 32.0 GiB")
    assert (facts["NumPy"], facts["torch"], facts["Backend"]) == (np.__version__, "14.1.0", "emulator")
    assert facts["CuPy"] == facts["NVRTC"] == "not installed"
    assert "JAX" not in facts
    assert facts["llvmlite"] == 'not installed; only the "cpu" backend needs it'
    assert [line.split()[0] for line in advice] == ["CuPy", "NVRTC"]
    assert sorted(named_packages(advice)) == sorted(EXTRAS["cuda12"])


def test_the_commands_name_the_packages_of_the_cuda13_extra():
    assert sorted(named_packages(diagnose.problems(None, CuPy({}), None))) == sorted(EXTRAS["cuda13"])


@pytest.mark.parametrize(
    ("build", "variables", "expected"),
    [
        ((11080,), {}, "older than CUDA 12"),
        ((13000, "90", 100), {}, "no GPU (CUDA_ERROR_NO_DEVICE). To see why: nvidia-smi"),
        ((13000, "90", 100), {"CUDA_VISIBLE_DEVICES": ""}, "unset CUDA_VISIBLE_DEVICES"),
        ((13000, "90", 803), {}, "sudo reboot"),
        ((13000, "90", 34), {}, "no GPU (CUDA error 34)"),
        ((13000, "90", 0, "-DcuDriverGetVersion=other"), {}, "undefined symbol: cuDriverGetVersion"),
    ],
)
def test_a_driver_that_will_not_do(python, add_driver, build, variables, expected):
    add_driver(*build)
    assert expected in parsed(python("-m", "warpsimd", **variables))[1][0]


def test_no_driver(monkeypatch, capsys):
    monkeypatch.setattr("warpsimd.runtime.driver.LIBRARY", "no-such-library")
    main()
    facts, advice = parsed(capsys.readouterr().out)
    assert (facts["Driver"], facts["GPU"]) == ("not installed", "none")
    assert advice[0].startswith("There is no NVIDIA driver")


@pytest.mark.parametrize(
    ("code", "packages", "expected"),
    [
        ("raise ValueError('two\\nlines')", ["cupy"], "CuPy cannot be imported (ValueError: two lines): "),
        ("raise ImportError('advice') from OSError('cause')", ["cupy"], "imported (OSError: cause): "),
        (WORKING_CUPY.replace("lambda: 1)", "lambda: 1 / 0)"), ["cupy"], "cannot reach the GPU (Zero"),
        (WORKING_CUPY.replace("12090", "13000"), ["cupy-cuda13x"], "CuPy is built for CUDA 13, but"),
        (WORKING_CUPY.replace("14.1", "13.6"), ["cupy-cuda12x"], "CuPy is older than 14"),
        (WORKING_CUPY + "import warnings; warnings.warn('two')", ["cupy", "cupy-cuda12x"], "each other"),
    ],
    ids=["broken", "wrapped error", "no GPU", "too new", "too old", "two"],
)
def test_a_cupy_that_will_not_do(python, add_driver, add_package, code, packages, expected):
    add_driver(12080)
    add_package("cupy", code, *packages)
    problem, command = parsed(python("-m", "warpsimd"))[1][0].split("python -m pip uninstall -y ")
    assert expected in problem
    assert command.startswith(f'{" ".join(packages)} && python -m pip install "cupy-cuda12x')


def test_a_cupy_that_works(python, add_driver, add_package):
    add_driver(13000)
    add_package("cupy", WORKING_CUPY, "cupy-cuda12x")
    add_package("cuda", "raise RuntimeError('broken')")
    facts, (problem,) = parsed(python("-m", "warpsimd"))
    assert facts["CuPy"] == "14.1.0 (cupy-cuda12x)"
    assert facts["Backend"].startswith("cuda")
    assert "nvidia-cuda-nvrtc-cu12" in problem  # to go with that CuPy, though the driver is newer


NVRTC_12_4, NVRTC_12_9 = Nvrtc((12, 4), [50, 70, 75, 90]), Nvrtc((12, 9), [50, 70, 75, 90, 120])
NVRTC_13 = Nvrtc((13, 0), [75, 90, 120])


@pytest.mark.parametrize(
    ("cuda", "capability", "nvrtc", "expected", "package"),
    [
        (12, 120, NVRTC_12_4, "NVRTC 12.4 is too old for sm_120", "nvidia-cuda-nvrtc-cu12>=12.4"),
        (13, 130, NVRTC_13, "NVRTC 13.0 is too old for sm_130", "--upgrade"),
        (12, 90, NVRTC_13, "a driver for CUDA 12 cannot load", "nvidia-cuda-nvrtc-cu12>=12.4"),
        (12, 90, Nvrtc((12, 3), [90]), "NVRTC 12.3 is older than 12.4", "nvidia-cuda-nvrtc-cu12>=12.4"),
    ],
)
def test_an_nvrtc_that_will_not_do(cuda, capability, nvrtc, expected, package):
    driver = Driver((cuda, 0), [Gpu("", capability, 0)])
    (problem,) = diagnose.problems(driver, CuPy({"cupy": "14.1"}, 14, driver.fitting_cuda()), nvrtc)
    assert expected in problem
    assert package in named_packages([problem])
    assert ("uninstall -y nvidia-cuda-nvrtc &&" in problem) == (nvrtc == NVRTC_13 and "cu12" in package)


@pytest.mark.parametrize(
    ("driver", "capability", "cupy", "nvrtc"),
    [(13, 75, 13, NVRTC_13), (12, 90, 12, NVRTC_12_4), (13, 90, 12, NVRTC_12_9), (12, 120, 12, NVRTC_12_9)],
)
def test_what_fits_gets_no_advice(driver, capability, cupy, nvrtc):
    found = Driver((driver, 0), [Gpu("", capability, 0)]), CuPy({"cupy": "14.1"}, 14, cupy), nvrtc
    assert list(diagnose.problems(*found)) == []


@pytest.mark.parametrize(("cupy", "nvrtc"), [(12, NVRTC_12_9), (13, NVRTC_13), (0, None)])
def test_a_card_before_turing_is_too_old_whatever_is_installed(cupy, nvrtc):
    found = CuPy({"cupy": "14.1"}, 14, cupy) if cupy else CuPy({})
    (problem,) = diagnose.problems(Driver((13, 0), [Gpu("", 70, 0)]), found, nvrtc)
    assert problem.startswith("GPU 0 cannot be used: sm_70 is too old, as warpsimd needs sm_75")


def test_an_old_card_does_not_hide_what_a_newer_one_lacks(python, add_driver):
    add_driver(12080, "86,61")
    old, *others = parsed(python("-m", "warpsimd"))[1]
    assert old.startswith("GPU 1 cannot be used: sm_61 is too old")
    assert sorted(named_packages(others)) == sorted(EXTRAS["cuda12"])


@pytest.mark.slow
def test_a_backend_from_the_environment(python):
    for name, is_wrong in ("lowered", False), ("gpu", True):
        facts, advice = parsed(python("-m", "warpsimd", WARPSIMD_BACKEND=name))
        assert facts["Backend"] == f"{name}, from WARPSIMD_BACKEND"
        assert advice[-1].endswith("unset WARPSIMD_BACKEND") == is_wrong


@pytest.mark.skipif(not has_nvrtc(), reason="needs NVRTC")
@pytest.mark.parametrize("is_default", [True, False])
def test_the_report_names_the_compiler_and_its_cache(is_default, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WARPSIMD_CACHE_DIR", "" if is_default else str(tmp_path / "named"))
    binary = compile_cuda(f"__global__ void nothing() {{}}  // {tmp_path}", "sm_90")
    main()
    facts, _ = parsed(capsys.readouterr().out)
    assert f"release {facts['NVRTC']}," in binary.ptx
    assert Path(facts["Cache"]).is_relative_to(tmp_path)
    assert any(Path(facts["Cache"]).iterdir())


@pytest.mark.gpu
def test_the_report_agrees_with_cupy(cupy, capsys):
    main()
    facts, advice = parsed(capsys.readouterr().out)
    name, device = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), cupy.cuda.Device(0)
    assert facts["GPU 0"] == f"{name}, sm_{device.compute_capability}, {device.mem_info[1] / 2**30:.1f} GiB"
    assert advice == ["Nothing is missing."]


@pytest.mark.parametrize(
    ("build", "extras"),
    [
        ((13000, "90"), "cuda13"),
        ((12080, "90"), "cuda12"),
        ((13000, "90,70"), "cuda12"),
        ((12080, "70"), ""),
        ((11080, "80"), ""),
        ((13000, "90", 100), ""),
    ],
)
def test_dev_installs_what_fits_the_gpu(python, add_driver, build, extras):
    add_driver(*build)
    assert python("-c", "import dev; print(*dev.gpu_extras())", PYTHONPATH=str(ROOT)).strip() == extras
