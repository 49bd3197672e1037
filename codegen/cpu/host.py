"""How a running kernel talks to Python: through a report in memory, and a callback that takes the GIL.

The report's words are the number of a `fault` or a `print` from 1 up, the warp, the lane or -1, and the op's
details. A fault ends the kernel. A print calls back, and so does a kernel that has worked for a while, with
the number 0, so that Python can handle signals. If the callback raises, the kernel ends.
"""

from collections.abc import Sequence

from warpsimd.codegen.cpu.code import Code
from warpsimd.ir.dtypes import BOOL, I32, I64
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term

HEADER_WORDS = 3
WORK_BETWEEN_CALLS = 2**25  # in ops on strips: some 10 ms of arithmetic, or a second of atomics
DEFAULT_MXCSR = 0x1F80  # It rounds to nearest, keeps subnormals, and masks every exception.
PYTHON_FUNCTIONS = "PyEval_SaveThread", "PyEval_RestoreThread", "PyObject_CallNoArgs", "Py_DecRef"

DECLARATIONS = """\
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)

define private i1 @callback_raises(ptr %thread, ptr %callback) cold noinline nounwind {
  call void @PyEval_RestoreThread(ptr %thread)
  %result = call ptr @PyObject_CallNoArgs(ptr %callback)
  call void @Py_DecRef(ptr %result)
  call ptr @PyEval_SaveThread()
  %raises = icmp eq ptr %result, null
  ret i1 %raises
}
"""


def _reset_float_mode(code: Code) -> list[str]:
    """Returns the lines that restore the thread's own mode, in which it may flush subnormals to zero."""
    if code.target.is_x86:
        saved, default = code.variable(I32), code.variable(I32).set(code.constant(DEFAULT_MXCSR, I32))
        code.add(f"call void @llvm.x86.sse.stmxcsr(ptr {saved.address})")
        code.add(f"call void @llvm.x86.sse.ldmxcsr(ptr {default.address})")
        return [f"call void @llvm.x86.sse.ldmxcsr(ptr {saved.address})"]
    if code.target.is_arm:
        code.lines += "%mode = call i64 @llvm.aarch64.get.fpcr()", "call void @llvm.aarch64.set.fpcr(i64 0)"
        return ["call void @llvm.aarch64.set.fpcr(i64 %mode)"]
    return []


class Host:
    """Releases the GIL and resets the mode of floats when it is made, and undoes both at `finish`."""

    def __init__(self, code: Code) -> None:
        self.code, self._end = code, code.label()
        self.reporters: list[Op] = []
        self.warp_id = code.constant(0)
        self._allowance = code.variable(I64).set(code.constant(WORK_BETWEEN_CALLS))
        self._restore_float_mode = _reset_float_mode(code)  # LLVM moves no arithmetic past the next call.
        code.add("%thread = call ptr @PyEval_SaveThread()")

    def report(self, op: Op, lane: Term, details: Sequence[Term]) -> None:
        self.reporters.append(op)
        self._write(self.code.constant(len(self.reporters)), self.warp_id, lane, *details)
        if op.name == "fault":
            self.code.jump(self._end)
        else:
            self._call_back()

    def spend(self, work: int) -> None:
        self._allowance.set(left := self._allowance.get() - work)
        with self.code.when(left < 0, is_rare=True):
            self._allowance.set(left.constant(WORK_BETWEEN_CALLS))
            self._call_back()

    def finish(self) -> None:
        self.code.start(self._end)
        self.code.add("call void @PyEval_RestoreThread(ptr %thread)")
        self.code.lines += *self._restore_float_mode, "ret void"

    def _write(self, *words: Term) -> None:
        for place, word in enumerate(words):
            self.code.store(self.code.address("%report", I64, self.code.constant(place)), word)

    def _call_back(self) -> None:
        raises = self.code.compute("call i1 @callback_raises(ptr %thread, ptr %callback)", BOOL)
        self.code.jump_if(raises, self._end, is_rare=True)
