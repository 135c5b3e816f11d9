import numpy as np
import pytest
from optable import assert_complete, complexes, floats, row, table

import wengert
import wengert.numpy as jnp
from wengert.numpy import fft


def same(name, *args, **kwargs):
    return row(name, getattr(np.fft, name), *args, **kwargs).without("nonfinite", "scalar")


ROWS = [
    same("fft", complexes(2, 5)),
    same("fft", floats(6, 2), n=4, axis=0, norm="ortho"),
    same("ifft", complexes(2, 48), norm="forward"),
    same("rfft", floats(2, 6)),
    same("rfft", floats(5), n=263),
    same("irfft", complexes(2, 4)),
    same("irfft", complexes(3), n=45),
    same("hfft", complexes(4), norm="ortho"),
    same("ihfft", floats(2, 5)),
    same("fft2", floats(2, 3, 4)),
    same("ifft2", complexes(3, 4), s=(2, 5)),
    same("rfft2", floats(3, 5)),
    same("irfft2", complexes(3, 4), norm="ortho"),
    same("fftn", complexes(2, 3, 2, 2)),
    same("ifftn", complexes(36, 2, 3), axes=(2, 0)),
    same("rfftn", floats(2, 3, 4), s=(3, 40), axes=(0, 1)),
    same("irfftn", complexes(2, 3, 4), s=(263, 5), axes=(2, 1)),
    same("fftfreq", 6, 0.5),
    same("fftfreq", 5),
    same("rfftfreq", 7, floats(low=1)),
    same("fftshift", floats(3, 4)),
    same("ifftshift", floats(3, 5), axes=-1),
]
test_rows, test_sweep = table(fft, ROWS)


def test_every_function_has_a_row():
    assert_complete(fft, ROWS)


@pytest.mark.parametrize("shape", [(1,), (1024,), (2, 1155), (6, 1024)])
def test_compiled_transforms_of_each_size(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    spectrum, back = wengert.jit(lambda x: (fft.fft(x), fft.irfft(fft.rfft(x), shape[-1])))(x)
    np.testing.assert_allclose(spectrum, np.fft.fft(x.astype(float)), atol=1e-4)
    np.testing.assert_allclose(back, x, atol=1e-5)


# Lines that are strided or contiguous, too few or too long, and have each kind of factor.
STAGED = [(17, 48), (35, 21), (40, 50, 3), (5, 6, 77), (1, 4100), (3, 514), (20, 1, 30), (130, 250)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", STAGED)
def test_transforms_in_native_stages(shape, dtype):
    def transforms(fft, x, y):
        half = (x + 1j * y)[..., : shape[-1] // 2 + 1]
        inverse = fft.irfftn(half, shape, range(len(shape)))
        return fft.rfftn(x), inverse, fft.fft(x + 1j * y, axis=1), fft.ifft(x + 1j * y)

    x, y = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    with wengert.enable_x64(True):
        compiled = wengert.jit(lambda x, y: transforms(fft, x, y)).lower(x, y).compile()
        assert "wengert_host" not in compiled.llvm_ir()
        for ours, exact in zip(
            compiled(x, y), transforms(np.fft, x.astype(float), y.astype(float))
        ):
            assert abs(ours - exact).max() < 10 * np.finfo(dtype).eps * abs(exact).max()


@pytest.mark.parametrize("length", [8, 100])
def test_any_number_of_lines_with_one_compilation(length):
    there_and_back = lambda x: (fft.rfft(x), fft.irfft(fft.rfft(x)))
    compiled = wengert.jit(there_and_back, abstracted_axes={0: "n"})
    for lines in (40, 1, 3):
        x = np.random.default_rng(0).standard_normal((lines, length), np.float32)
        spectrum, back = compiled(x)
        np.testing.assert_allclose(spectrum, np.fft.rfft(x), atol=1e-4)
        np.testing.assert_allclose(back, x, atol=1e-5)


def test_a_nan_spoils_its_own_line_alone():
    x = jnp.ones((40, 60)).at[3, 7].set(np.nan)
    spoiled = jnp.isnan(wengert.jit(fft.rfft)(x))
    assert spoiled[3].all() and spoiled.sum() == 31


@pytest.mark.parametrize(
    "call",
    [
        lambda x: fft.rfft(x + 0j),
        lambda x: fft.fft(x, norm="unit"),
        lambda x: fft.fft(x, n=-1),
        lambda x: fft.fftn(x, axes=(0, 0)),
        lambda x: fft.fftn(x, s=(2,), axes=(0, 1)),
        lambda x: fft.fft2(x, axes=(0,)),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ValueError):
        call(jnp.ones((2, 2)))
