import numpy as np
import pytest

import oxfuse as ox
from oxfuse import errors
from oxfuse.ops import tables

# For each method: one product, two with wide or narrow factors, and a chirp.
LENGTHS = [1, 2, 15, 512, 768, 764, 521]


def signal(*shape, dtype="complex128"):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imag if "complex" in dtype else real).astype(dtype)


def assert_like_numpy(name, x, **options):
    found, expected = getattr(ox.fft, name)(x, **options).numpy(), getattr(np.fft, name)(x, **options)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), options
    tolerance = 16 * np.finfo(found.dtype).eps * abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, err_msg=str(options))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_a_transform_along_one_axis_is_numpys(name):
    wide, narrow = ("float64", "float32") if name in ("rfft", "ihfft") else ("complex128", "complex64")
    for n in LENGTHS:
        assert_like_numpy(name, signal(2, 600, dtype=wide), n=n)
    for norm in (None, "ortho", "forward"):
        assert_like_numpy(name, signal(3, 7, 2, dtype=narrow), axis=1, norm=norm)
    assert_like_numpy(name, signal(0, 6, dtype="float32"))


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"])
def test_a_transform_along_several_axes_is_numpys(name):
    x = signal(3, 4, 5, dtype="float64" if name.startswith("rfft") else "complex128")
    for options in ({}, {"axes": (2, 0), "norm": "ortho"}, {"s": (6, 3), "axes": (0, 1)}, {"axes": (1, 1)}):
        assert_like_numpy(name, x, **options)
    assert_like_numpy(name, x, s=(-1, 4), axes=(0, 2), norm="forward")


def test_several_axes_are_transformed_in_turn_from_the_last():
    x = signal(6, 10, dtype="complex64")
    assert ox.digest(ox.fft.fft2(x)) == ox.digest(ox.fft.fft(ox.fft.fft(x), axis=0))
    assert ox.fft.fftn(x, s=[4]).shape == (6, 4)


def test_integers_and_narrow_floats_give_the_default_complex_type():
    assert ox.fft.fft([1, 0, 0, 1]).tolist() == [2, 1 + 1j, 0, 1 - 1j]
    assert ox.fft.rfft(np.arange(4)).dtype == ox.fft.fft(np.ones(4, np.float16)).dtype == ox.complex64
    with ox.default_float("float64"):
        assert (ox.fft.fft(np.arange(4)).dtype, ox.fft.fftfreq(4).dtype) == (ox.complex128, ox.float64)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts_are_numpys(n):
    for name in ("fftfreq", "rfftfreq"):
        assert (
            getattr(ox.fft, name)(n, 0.3, dtype="float64").tolist() == getattr(np.fft, name)(n, 0.3).tolist()
        )
    for name in ("fftshift", "ifftshift"):
        for axes in (None, 1, (0,)):
            x = signal(3, n)
            assert getattr(ox.fft, name)(x, axes).tolist() == getattr(np.fft, name)(x, axes).tolist()


def test_numpys_transforms_record_ours():
    x = ox.tensor(signal(4, 6))
    assert ox.digest(np.fft.fftshift(np.fft.fft2(x), axes=1)) == ox.digest(ox.fft.fftshift(ox.fft.fft2(x), 1))
    assert ox.digest(ox.jit(lambda x: np.fft.irfft(x, 9, 0))(x.numpy())) == ox.digest(ox.fft.irfft(x, 9, 0))


def released_signal(n):
    pairs = (np.arange(4 * n).reshape(2, n, 2) * 7919 % 1009 - 400) / 37
    return pairs.view(np.complex128)[..., 0]


def four_transforms(z):
    return ox.fft.fft(z), ox.fft.ifft(z), ox.fft.rfft(z.real), ox.fft.irfft(z, z.shape[-1])


# Those of ONNX's DFT, in the order of `four_transforms`.
DIGESTS = {
    24: "3ffd3302 5f7877e8 34630e18 a1c64144",
    764: "8fd1b05f 2d09914d 6b083df0 35c57b00",
    768: "4089ca88 48837763 e400fae7 272c8538",
    521: "2e702e82 f75e903d d155c900 b7ed0293",
}


@pytest.mark.parametrize("n", DIGESTS)
def test_the_bits_are_those_of_onnxs_dft(target, n):
    model = target.compile(ox.trace(four_transforms, ox.Spec(["batch", n], "complex128")))
    assert [ox.digest(y)[:8] for y in model.run([released_signal(n)])] == DIGESTS[n].split()


def test_a_symbolic_length_and_tables_too_large_to_compute_ahead_keep_the_bits(monkeypatch):
    any_length = ox.jit(lambda z: ox.fft.rfft(z.real), ox.Spec(["batch", "n"], "complex128"))
    for n, digests in DIGESTS.items():
        assert ox.digest(any_length(released_signal(n)))[:8] == digests.split()[2]
    monkeypatch.setattr(tables, "_MAX_ELEMENTS", 0)
    monkeypatch.setattr(tables, "_known", {})
    assert ox.digest(ox.jit(ox.fft.fft)(released_signal(521)))[:8] == DIGESTS[521].split()[0]


def test_a_lazy_transform_computes_no_table_when_it_runs():
    first, second = (ox.prepare(ox.fft.fft(signal(768) * k)).model for k in (1, 2))
    assert first is second and len(first.inputs) == 1 and "take" not in str(first.plan)


def test_transforms_work_under_vmap_scan_and_jvp():
    z = signal(3, 521)
    expected = ox.digest(ox.fft.fft(z))
    assert ox.digest(ox.vmap(ox.fft.fft)(z)) == expected
    assert ox.digest(ox.scan(lambda carry, row: (carry, ox.fft.fft(row)), 0, ox.tensor(z))[1]) == expected
    assert ox.digest(ox.jvp(ox.fft.fft, (z.conj(),), (z,))[1]) == expected


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: ox.fft.fft(x, 0), errors.ShapeRule, "at least one point"),
        (lambda x: ox.fft.irfft(x[:1]), errors.ShapeRule, "at least one point"),
        (lambda x: ox.fft.fft(x, 2.5), errors.InvalidShape, "whole number"),
        (lambda x: ox.fft.fft(x, axis=1), errors.InvalidAttribute, "axis 1"),
        (lambda x: ox.fft.fft(x, norm="unit"), errors.InvalidAttribute, "'ortho'"),
        (lambda x: ox.fft.rfft(x * 1j), errors.TypeRule, "real numbers"),
        (lambda x: ox.fft.fftn(x, (2, 2), (0,)), errors.InvalidAttribute, "2 lengths"),
        (lambda x: ox.fft.rfftn(x[0]), errors.ShapeRule, "needs an axis"),
        (lambda x: ox.fft.fftfreq(4, dtype="int32"), errors.TypeRule, "real floats"),
        (lambda x: ox.fft.fft(x, 2**61 - 1), errors.LimitExceeded, "elements"),
    ],
)
def test_bad_arguments_are_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(ox.ones(4))
