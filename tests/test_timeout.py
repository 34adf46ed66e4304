import importlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import flint
import gmpy2
import mpmath
import pytest
import sympy
from sympy.integrals import meijerint

from workbench.core.timeout import run_with_timeout


def consume_cpu_time(seconds):
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        pass
    return "finished"


def test_timeout_retries_a_suppressed_interrupt():
    def search():
        with suppress(BaseException):
            consume_cpu_time(20)
        return consume_cpu_time(20)

    assert run_with_timeout(0.01, search) is None
    assert consume_cpu_time(0.6) == "finished"  # no interrupt is still pending


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="no per-thread CPU clock")
def test_timeout_excludes_the_cpu_time_of_other_threads():
    with ThreadPoolExecutor(1) as executor:
        assert (
            run_with_timeout(0.1, lambda: executor.submit(consume_cpu_time, 0.4).result())
            == "finished"
        )


def test_timeout_restores_every_precision():
    def get_precisions():
        return flint.ctx.prec, mpmath.mp.prec, gmpy2.get_context().precision

    def set_precisions_and_block():
        flint.ctx.prec = mpmath.mp.prec = gmpy2.get_context().precision = 321
        return consume_cpu_time(20)

    expected = get_precisions()
    assert run_with_timeout(0.01, set_precisions_and_block) is None
    assert get_precisions() == expected


def test_timeout_leaves_sympy_integration_table_complete(monkeypatch):
    expected = {}
    meijerint._create_lookup_table(expected)
    monkeypatch.setattr(meijerint, "_lookup_table", None)
    get_key = meijerint._mytype
    monkeypatch.setattr(
        meijerint, "_mytype", lambda *args: consume_cpu_time(0.001) and get_key(*args)
    )
    x = sympy.Symbol("x")
    assert (
        run_with_timeout(
            0.01, lambda: (meijerint._rewrite_single(sympy.exp(x), x), consume_cpu_time(20))
        )
        is None
    )
    assert meijerint._lookup_table.keys() == expected.keys()


def test_timeout_does_not_abort_an_import(tmp_path, monkeypatch):
    source = "import time\nend = time.thread_time() + 0.2\nwhile time.thread_time() < end: pass\n"
    (tmp_path / "slow_module.py").write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    assert (
        run_with_timeout(
            0.01, lambda: (importlib.import_module("slow_module"), consume_cpu_time(20))
        )
        is None
    )
    assert sys.modules.pop("slow_module", None) is not None
