import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxglm as jg
from jaxglm import families
from jaxglm.families.links import LINKS
from jaxglm.model.covariances import STRUCTURES
from jaxglm.runtime import executables, fingerprints, programs, store
from jaxglm.runtime.fingerprints import Foreign, describe
from jaxglm.runtime.programs import compiling, program

pytestmark = pytest.mark.quick
posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes")
X = np.array([0.5, 1.0, 2.0])


class Cache:
    """An empty cache, which counts traces and compilations."""

    def __init__(self, folder):
        self.folder, self.traces, self.compilations = folder, 0, 0

    def entries(self):
        return sorted(self.folder.glob("*.program"))

    def later(self, function=LINKS["log"].inverse, x=X, **static):
        """Call a program as a later process would, and say whether that compiled it."""
        programs._programs.clear()
        before = self.compilations
        np.testing.assert_allclose(program(function)(x, **static), function(x, **static), rtol=1e-6)
        return self.compilations > before


@pytest.fixture
def cache(tmp_path, monkeypatch):
    counted, trace, compile_ = Cache(tmp_path / "cache"), executables._trace, executables._compile

    def tracing(request):
        counted.traces += 1
        return trace(request)

    def compiling(*args):
        counted.compilations += 1
        executable = compile_(*args)
        for thread in threading.enumerate():
            if thread.name == "jaxglm-cache":
                thread.join()
        return executable

    monkeypatch.setenv("JAXGLM_CACHE", str(counted.folder))
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    monkeypatch.setattr(executables, "_trace", tracing)
    monkeypatch.setattr(executables, "_compile", compiling)
    # What JAX finds in its own cache is not stored, so these tests keep it from finding anything.
    monkeypatch.setattr("jax._src.compilation_cache.get_executable_and_time", lambda *_, **__: (None, None))
    return counted


def python(code, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    settings = inherited | {"JAXGLM_CACHE": str(folder)} | environment
    return subprocess.Popen(
        [sys.executable, "-c", code], env=settings, stdout=subprocess.PIPE, text=True, cwd=folder.parent
    )


def output(process):
    text = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return text.splitlines()


def test_a_hit_traces_nothing(cache):
    assert cache.later() and not cache.later()
    assert cache.traces == 1


FIT = """
import jax, numpy as np, jaxglm as jg
from jaxglm.runtime import executables
settings, traces, trace = dict(jax.config.values), [], executables._trace
executables._trace = lambda request: traces.append(1) or trace(request)
x = np.random.default_rng(0).normal(size=(9, ROWS))
fit = jg.glm("y ~ a + b + c + d + e + f + g", dict(zip("yabcdefg", [x[8] > 0, *x])), "binomial")
str(fit.summary())
print(fit.coef.to_numpy().tobytes().hex(), fit.se.to_numpy().tobytes().hex())
print(len(traces))
assert jax.config.values == settings
"""


def test_processes_fill_a_cache_at_once_and_later_ones_get_the_same_bits_without_tracing(tmp_path):
    """Eight coefficients make the program call LAPACK, which nothing else has prepared in a later process."""
    folder = tmp_path / "cache"
    first, second = map(output, [python(FIT.replace("ROWS", "100"), folder) for _ in range(2)])
    same, longer = map(output, [python(FIT.replace("ROWS", rows), folder) for rows in ("100", "105")])
    assert first[0] == second[0] == same[0] and int(first[1]) + int(second[1]) > 0
    assert same[1] == longer[1] == "0"
    assert {path.suffix for path in folder.iterdir()} == {".program"}


def test_a_program_from_the_cache_of_jax_is_not_stored_without_its_machine_code(tmp_path):
    code = "import jax, jaxglm; print(jaxglm.runtime.programs.program(jax.numpy.exp)(0.0))"
    shared = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for name, n_stored in (("first", 1), ("second", 0)):
        assert output(python(code, tmp_path / name, **shared)) == ["1.0"]
        assert len(list(tmp_path.glob(f"{name}/*"))) == n_stored


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b + b"0",
        lambda b: b[:-900] + bytes([b[-900] ^ 1]) + b[-899:],
    ],
)
def test_a_damaged_entry_is_replaced(cache, damage):
    cache.later()
    (entry,) = cache.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.later() and not cache.later()


def test_an_entry_under_the_name_of_another_is_refused(cache):
    cache.later(LINKS["sqrt"].inverse)
    (other,) = cache.entries()
    cache.later()
    shutil.copyfile(other, *set(cache.entries()) - {other})
    assert cache.later()


def test_an_entry_that_does_not_load_is_replaced(cache):
    cache.later()
    store.write(cache.folder, cache.entries()[0].stem, pickle.dumps(((b"from another JAX", None, None), None, False)))
    assert cache.later() and not cache.later()


def test_an_entry_that_loads_and_does_not_run_is_removed(cache, monkeypatch):
    def incomplete(*_):
        raise jax.errors.JaxRuntimeError("NOT_FOUND: Function fusion not found")

    cache.later()
    monkeypatch.setattr(executables, "deserialize_and_load", lambda *_: incomplete)
    assert cache.later() and not cache.entries()


@posix
def test_the_cache_is_private(cache):
    cache.later()
    assert [path.stat().st_mode & 0o777 for path in (cache.folder, *cache.entries())] == [0o700, 0o600]


@posix
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(cache, mode):
    cache.later()
    cache.folder.chmod(mode)
    assert cache.later() and cache.later(LINKS["sqrt"].inverse)
    assert len(cache.entries()) == 1


@posix
def test_an_entry_that_others_can_write_to_or_own_is_not_read(cache, monkeypatch):
    cache.later()
    cache.entries()[0].chmod(0o666)
    assert cache.later() and not cache.later()
    monkeypatch.setattr(os, "geteuid", lambda: cache.folder.stat().st_uid + 1)
    assert cache.later()


@pytest.mark.parametrize("call", ["tempfile.mkstemp", "os.replace", "os.utime", "os.listdir"])
def test_a_disk_that_is_full_or_read_only_is_still_read(cache, monkeypatch, call):
    def refuse(*_, **__):
        raise OSError("No space left on device")

    cache.later()
    with monkeypatch.context() as patch:
        patch.setattr(call, refuse)
        assert cache.later(LINKS["sqrt"].inverse) and not cache.later()
    assert sorted(cache.folder.iterdir()) == cache.entries()


def test_a_folder_that_cannot_be_made_or_that_vanishes_does_no_harm(cache):
    cache.folder.write_text("a file")
    assert cache.later() and cache.later()
    cache.folder.unlink()
    cache.later()
    shutil.rmtree(cache.folder)
    assert cache.later() and not cache.later()


def test_the_environment_moves_the_cache_or_turns_it_off(cache, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for off in ("off", "0", "False"):
        monkeypatch.setenv("JAXGLM_CACHE", off)
        assert cache.later() and not list(tmp_path.iterdir())
    if sys.platform == "linux":
        monkeypatch.delenv("JAXGLM_CACHE")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        assert cache.later() and len(list(tmp_path.glob("jaxglm/*.program"))) == 1


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 3500)
    (tmp_path / "thesis.program").write_bytes(bytes(5000))
    abandoned = tmp_path / f"{'f' * 64}.x1_y.partial"
    abandoned.write_bytes(bytes(1000))
    os.utime(abandoned, (0, 0))
    for age, letter in enumerate("abc", 1):
        store.write(tmp_path, letter * 64, bytes(1000))
        os.utime(tmp_path / f"{letter * 64}.program", (age, age))
    assert store.read(tmp_path, "a" * 64) == bytes(1000)
    store.write(tmp_path, "d" * 64, bytes(1000))
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == [*"acdt"]


@pytest.mark.parametrize(
    "change",
    [
        ("jax.__version__", "9"),
        ("jaxlib.__version__", "9"),
        ("numpy.__version__", "9"),
        ("sys.version", "9"),
        (fingerprints, "_LAZY_LIBRARIES", ("scipy",)),
        (fingerprints, "_IMPORTED_SOURCE", "another"),
        (fingerprints, "_processor", lambda: ["another"]),
        (fingerprints, "core_count", lambda: 1000),
    ],
)
def test_another_installation_or_machine_misses(cache, monkeypatch, change):
    monkeypatch.setattr(fingerprints, "_installation", fingerprints._installation.__wrapped__)
    cache.later()
    monkeypatch.setattr(*change)
    assert cache.later()


def test_other_flags_shapes_and_types_miss(cache, monkeypatch):
    cache.later()
    assert cache.later(x=X[:2]) and cache.later(x=X.astype(np.float32))
    with jax.threefry_partitionable(not jax.config.jax_threefry_partitionable):
        assert cache.later()
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):  # we set these ourselves
        assert not cache.later()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert cache.later()


def test_nothing_is_stored_once_the_source_has_changed_under_the_process(cache, monkeypatch, tmp_path):
    (tmp_path / "module.py").write_text("limit = 1")
    monkeypatch.setattr(fingerprints, "_PACKAGE", f"{tmp_path}{os.sep}")
    monkeypatch.setattr(fingerprints, "_IMPORTED_SOURCE", fingerprints._source())
    assert fingerprints.source_is_as_imported()
    (tmp_path / "module.py").write_text("limit = 2")
    assert cache.later() and not cache.entries()


def test_built_in_parts_are_known_without_a_trace_and_told_apart():
    plain = [families.resolve(name) for name in ("gaussian", "poisson", "nbinom1", "nbinom2", "tweedie", "student")]
    wrapped = [wrap(family) for wrap in (families.hurdle, families.zero_inflated) for family in plain[1:3]]
    ordinal = [families.ordinal().with_levels(levels) for levels in (3, 4)]
    maps = [function for link in LINKS.values() for function in (link.inverse, link.forward)]
    parts = [*plain, *wrapped, *ordinal, *map(families.binomial, ("logit", "probit")), *maps, *set(STRUCTURES.values())]
    parts += [1, 1.0, True, "1", (1,), LINKS["identity"]._inverse, LINKS["inverse"]._inverse]
    assert len({repr(describe(part)) for part in parts}) == len(parts)
    assert repr(describe(families.hurdle(families.poisson()))) == repr(describe(wrapped[0]))


def test_whatever_holds_code_or_arrays_of_a_user_is_known_only_by_its_trace():
    class Subclass(jg.Covariance):
        pass

    own, link = jg.Family(lambda y, mu: -mu, discrete=True), jg.Link(lambda eta: eta)
    structures = jg.Covariance(lambda theta, k: theta, jnp.ones), Subclass(jnp.diag, jnp.ones)
    for part in (own, jg.families.hurdle(own), jg.families.poisson(link), link.inverse, *structures, (X,)):
        with pytest.raises(Foreign):
            describe(part)


def test_a_users_function_hits_only_while_its_numbers_and_derivatives_are_the_same(cache):
    def scaled(by):
        return lambda x: by * x

    def with_slope(slope):
        same = jax.custom_jvp(lambda x: x)
        same.defjvp(lambda x, change: (x[0], slope * change[0]))
        return jax.vmap(jax.grad(same))

    for make in (scaled, with_slope):
        assert [cache.later(make(number)) for number in (2.0, 2.0, 2.0 + 1e-12)] == [True, False, True]


def test_functions_that_differ_only_in_the_argument_they_use_are_told_apart(cache):
    assert cache.later(lambda pair: 2 * pair[0], (X, -X)) and cache.later(lambda pair: 2 * pair[1], (X, -X))


def holds(folder, values):
    forms = [form for value in values for form in (value.tobytes(), repr(float(value))[:10].encode())]
    return any(form in path.read_bytes() for path in folder.glob("*") for form in forms)


def test_arrays_in_a_closure_stay_off_the_disk_and_are_never_stale(cache):
    first, second = np.random.default_rng(0).uniform(size=(2, 3))
    assert cache.later(lambda x: x * first) and not cache.later(lambda x: x * second)
    assert cache.later(lambda x: jax.lax.cond(x[0] > 0, lambda: x * first, lambda: x))
    assert len(cache.entries()) == 2
    assert cache.later(jax.jit(lambda x: x + first.copy())) and cache.later(jax.jit(lambda x: x + second.copy()))
    assert not holds(cache.folder, [*first, *second])


def test_a_users_family_is_stored_without_the_table_or_its_own_arrays(cache):
    y, knots = np.random.default_rng(1).uniform(size=(2, 20))

    def fit():
        programs._programs.clear()
        family = jg.Family(
            lambda y, mu: -((y - mu - (knots * knots).sum() * jnp.mean(mu * knots)) ** 2), log_concave=True
        )
        return jg.glm("y ~ 1", {"y": y}, family).coef.iloc[0]

    first, compilations = fit(), cache.compilations
    assert first == pytest.approx(y.mean() / (1 + knots @ knots * knots.mean()))
    assert fit() == first and cache.compilations == compilations
    assert not holds(cache.folder, [*y, *knots])


def test_a_program_that_calls_back_into_python_is_not_stored(cache):
    cache.later(lambda x: jax.pure_callback(np.sin, jax.typeof(x), x))
    assert not cache.entries()


def test_compiling_builds_once_on_another_thread_from_shapes_alone(cache):
    threads, release = [], threading.Event()

    def double(x, *, by):
        threads.append(threading.current_thread())
        release.wait(60)
        return by * x

    own = program(double, programs.ONE_CORE)
    compiling(own, jax.ShapeDtypeStruct(X.shape, X.dtype), by=2)
    with ThreadPoolExecutor(2) as pool:
        while not threads:
            pass
        results = pool.map(lambda x: own(x, by=2), [X, X])
        release.set()
    np.testing.assert_array_equal(list(results), [2 * X, 2 * X])
    assert [thread.name for thread in threads] == ["jaxglm-compiler"]


def test_a_waiting_program_is_traced_after_the_next_new_one(cache):
    traced, done = [], threading.Event()

    def first(x):
        traced.append(("first", threading.current_thread().name))
        return x + 1

    def second(x):
        traced.append(("second", threading.current_thread().name))
        done.set()
        return x + 2

    programs.compiling_next(later := program(second), X)
    assert not traced
    program(first)(X)
    assert done.wait(60)
    np.testing.assert_array_equal(later(X), X + 2)
    assert traced == [("first", threading.current_thread().name), ("second", "jaxglm-compiler")]


def test_an_error_while_compiling_reaches_the_call(cache):
    def wrong(x):
        raise jg.InputError("no such thing")

    compiling(program(wrong), X)
    with pytest.raises(jg.InputError, match="no such thing"):
        program(wrong)(X)
