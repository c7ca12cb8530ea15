"""Convolutions, pooling and norms, with their gradients, against PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from compare import close, floats, same_bits

import actc
from actc import nn


def check_with_torch(ours, theirs, shapes, rng):
    args = [floats(rng, *shape) for shape in shapes]
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in args]
    wanted = theirs(*tensors)
    cotangent = floats(rng, *wanted.shape)
    gradients = torch.autograd.grad(wanted, tensors, torch.tensor(cotangent).double())

    @actc.jit
    def both(cotangent, *args):
        value, pullback = actc.vjp(ours, *args)
        return value, pullback(cotangent)

    close(both(cotangent, *args), [x.detach().numpy() for x in (wanted, *gradients)])


def case(name, *shapes, args=(), **options):
    return pytest.param(name, shapes, args, options, id=f"{name} {shapes[-1]} {args} {options}")


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "shapes", "args", "options"),
    [
        case("conv2d", (2, 3, 9, 11), (5, 3, 3, 3), (5,), padding=1),
        case("conv2d", (2, 4, 9, 8), (6, 2, 2, 3), padding=(0, 2), dilation=2, groups=2),
        case("conv2d", (2, 3, 5, 4), (4, 3, 2, 4), padding="same"),
        case("conv2d", (1, 3, 5, 4), (4, 3, 2, 1), padding=2),
        case("conv2d", (2, 3, 8, 7), (4, 3, 1, 1)),
        case("conv2d", (2, 3, 8, 7), (4, 3, 1, 1), stride=2),
        case("conv2d", (2, 3, 14, 13), (4, 3, 7, 7), stride=2, padding=3),
        case("conv2d", (1, 2, 12, 16), (3, 2, 2, 5), stride=(3, 2)),
        case("conv2d", (1, 2, 12, 16), (3, 2, 3, 3), stride=2, dilation=(2, 3), padding=1),
        case("conv2d", (2, 2, 13, 12), (3, 2, 6, 6), stride=6),
        case("conv2d", (2, 4, 7, 9), (4, 1, 3, 3), padding=1, groups=4),
        case("conv2d", (2, 3, 7, 9), (6, 1, 3, 2), groups=3),
        case("conv2d", (2, 4, 8, 9), (4, 1, 3, 3), padding=1, groups=4, stride=2),
        case("conv2d", (1, 2, 9, 9), (2, 1, 8, 8), groups=2),
        case("conv2d", (1, 2, 20, 23), (3, 2, 3, 3), stride=2, padding=1),
        case("conv2d", (1, 2, 20, 50), (3, 2, 2, 5), stride=(3, 2), dilation=(1, 2)),
        case("conv2d", (2, 3, 16, 19), (3, 1, 3, 3), padding=1, groups=3, stride=2),
        case("conv2d", (2, 14, 12), (3, 2, 9, 1)),
        case("conv1d", (2, 4, 50), (6, 2, 5), (6,), padding=2, groups=2),
        case("conv1d", (3, 50), (4, 3, 3), stride=(2,), dilation=2),
        case("conv_transpose2d", (2, 4, 5, 6), (4, 3, 3, 3), (3,), stride=2, padding=1, output_padding=1),
        case("conv_transpose2d", (4, 5, 6), (4, 3, 2, 3), groups=2, dilation=2, output_padding=1),
        case("avg_pool2d", (2, 3, 8, 9), args=[2]),
        case("avg_pool2d", (3, 8, 9), args=[3, 2, 1], count_include_pad=False),
        case("avg_pool2d", (1, 2, 8, 9), args=[(3, 2), 2, 1], ceil_mode=True),
        case("avg_pool2d", (1, 2, 11, 9), args=[5, 3], divisor_override=7),
    ],
)
def test_windows(name, shapes, args, options, rng):
    ours, theirs = getattr(nn, name), getattr(F, name)
    check_with_torch(
        lambda *x: ours(*x, *args, **options), lambda *x: theirs(*x, *args, **options), shapes, rng
    )


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (lambda m, x, w, b: m.group_norm(x, 2, w, b), [(3, 6, 5, 4), (6,), (6,)]),
        (lambda m, x, w, b: m.batch_norm(x, None, None, w, b, training=True), [(3, 6, 20), (6,), (6,)]),
        (lambda m, x: m.batch_norm(x, None, None, training=True), [(30, 6)]),
    ],
)
def test_norms(layer, shapes, rng):
    check_with_torch(lambda *x: layer(nn, *x), lambda *x: layer(F, *x), shapes, rng)


def test_batch_norm_moves_its_running_statistics_and_then_uses_them(rng):
    x, ours = floats(rng, 8, 3, 5) + 4, [np.zeros(3, "f"), np.ones(3, "f")]
    theirs = [torch.tensor(each) for each in ours]
    for training in (True, True, False):
        wanted = F.batch_norm(torch.tensor(x), *theirs, training=training)
        close([nn.batch_norm(x, *ours, training=training), *ours], [y.numpy() for y in (wanted, *theirs)])


def test_cross_entropy_ignores_a_label(rng):
    labels = np.array([2, -100, 0, -100, 6])
    check_with_torch(
        lambda x: nn.cross_entropy(x, labels, ignore_index=-100),
        lambda x: F.cross_entropy(x, torch.tensor(labels)),
        [(5, 7)],
        rng,
    )


@pytest.mark.parametrize("options", [{"padding": 1}, {"stride": 2}, {"groups": 3, "padding": 1}], ids=str)
def test_a_convolution_has_the_same_bits_with_named_sizes(options, rng):
    x, w = floats(rng, 2, 3, 20, 23), floats(rng, 9, 3 // options.get("groups", 1), 3, 3)
    kernel = actc.value_and_grad(lambda x, w: np.sum(nn.conv2d(x, w, **options) ** 2), (0, 1))
    _, named = kernel.lower(actc.Spec(("n", 3, "h", "w"), "float32"), w).compile()(x, w)
    for a, b in zip(named, kernel(x, w)[1], strict=True):
        same_bits(a, b)


def test_the_bits_of_a_small_convolution_do_not_depend_on_earlier_calls(rng):
    w, small = floats(rng, 9, 3, 3, 3), floats(rng, 2, 3, 12, 17)
    used, fresh = (actc.grad(lambda x: np.sum(nn.conv2d(x, w, stride=2) ** 2)) for _ in range(2))
    for size in (40, 44):
        used(floats(rng, 2, 3, size, size + 3))
    same_bits(used(small), fresh(small))


def test_an_infinite_pixel_spoils_only_the_windows_that_hold_it(rng):
    x, w = floats(rng, 1, 2, 6, 9), floats(rng, 2, 2, 3, 3)
    x[0, 0, 3, -1] = np.inf
    for ours, theirs in ((nn.conv2d, F.conv2d), (nn.conv_transpose2d, F.conv_transpose2d)):
        for stride in (1, 2):
            wanted = theirs(torch.tensor(x).double(), torch.tensor(w).double(), stride=stride, padding=1)
            close(ours(x, w, stride=stride, padding=1), wanted.numpy())


@pytest.mark.parametrize(("image", "window"), [((50, 300), (3, 300)), ((5, 5), (5, 5)), ((64, 128), (64, 1))])
def test_a_window_as_large_as_the_image_wastes_no_work(image, window):
    specs = actc.Spec((16, 4, *image), "float32"), actc.Spec((64, 4, *window), "float32")
    needed = (
        16 * 4 * 64 * np.prod([(size - taps + 1) * taps for size, taps in zip(image, window, strict=True)])
    )
    gradient = actc.grad(lambda x, w: np.sum(nn.conv2d(x, w) ** 2), (0, 1))
    assert gradient.lower(*specs).cost.operations < 5 * needed


IMAGE, WEIGHT = np.ones((1, 2, 4, 4)), np.ones((2, 2, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv2d(IMAGE, WEIGHT, dilation=2), "larger than the padded input"),
        (lambda: nn.conv2d(IMAGE, WEIGHT, stride=2, padding="same"), "with a stride of 1"),
        (lambda: nn.conv1d(IMAGE, WEIGHT), "do not fit"),
        (lambda: nn.conv_transpose2d(IMAGE, WEIGHT, output_padding=1), "below the stride"),
        (lambda: nn.conv_transpose2d(IMAGE, WEIGHT, padding=3), "leaves no output"),
        (
            lambda: nn.conv1d(IMAGE[0], WEIGHT[0, :, :1].repeat(4, 1), stride=0),
            r"one integer, at least 1, not \[0\]",
        ),
        (lambda: nn.conv2d(IMAGE, WEIGHT, np.ones(3)), "a bias of shape"),
        (lambda: nn.avg_pool2d(IMAGE, 2, padding=2), "at most half"),
        (lambda: nn.group_norm(IMAGE, 3), "equal groups"),
        (lambda: nn.batch_norm(IMAGE, None, None), "must both be given"),
        (lambda: nn.batch_norm(IMAGE, np.ones(3), np.ones(3)), r"the shape \(2,\)"),
        (lambda: nn.batch_norm(IMAGE[:, :, :1, :1], None, None, training=True), "more than one value"),
    ],
)
def test_bad_layers_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_narrow_attention_keeps_a_wide_masks_digits():
    q, v = np.zeros((2, 1), np.float16), np.float16([[0], [1]])
    found = nn.attention(q, q, v, np.float32([[2048, 2049], [-1e9, -1e9]]))
    assert found.dtype == np.float16 and found.ravel().tolist() == [np.float16(1 / (1 + np.exp(-1))), 0.5]


def test_running_statistics_are_not_rounded_to_a_narrow_input():
    mean, variance = np.zeros(1, "f"), np.ones(1, "f")
    nn.batch_norm(np.float16([[-300], [300]]), mean, variance, training=True)
    np.testing.assert_allclose(variance, [18000.9], rtol=1e-6)
    with pytest.raises(TypeError, match="running_mean"):
        nn.batch_norm(np.ones((2, 1)), [0.0], [1.0], training=True)


def test_sums_of_bytes_and_large_windows_do_not_overflow_float16():
    image = np.full((1, 1, 2, 2), 200, np.uint8)
    assert nn.conv_transpose2d(image, image).max() == 160_000
    assert nn.avg_pool2d(image, 2).dtype == np.float32
    mean = nn.avg_pool2d(np.ones((1, 1, 256, 256), np.float16), 256, count_include_pad=False)
    assert mean.dtype == np.float16 and mean.item() == 1
