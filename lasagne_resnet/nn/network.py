"""The blog's layer functions, and from them the networks of He et al. and their variants."""

import functools
from collections.abc import Callable
from typing import Any

from ..compat import lasagne
from ..config.architecture import (
    BOTTLENECK_WIDTHS,
    PYTORCH_EPSILON,
    Architecture,
    create_imagenet_architecture,
    get_default_shortcut,
)
from ..errors import ResNetError
from .init import GLOROT, INITIALIZERS
from .layers import (
    BatchNormLayer,
    ConvolutionLayer,
    GateLayer,
    Layer,
    Pair,
    SqueezeLayer,
    ZeroPadShortcutLayer,
    batchnorm,
)

DenseLayer = lasagne.layers.DenseLayer
ElemwiseSumLayer = lasagne.layers.ElemwiseSumLayer
GlobalPoolLayer = lasagne.layers.GlobalPoolLayer
MaxPool2DLayer = lasagne.layers.MaxPool2DLayer
NonlinearityLayer = lasagne.layers.NonlinearityLayer
rectify = lasagne.nonlinearities.rectify

# What Keras does differently, as arguments of `convLayer`.
KERAS = {
    "b": lasagne.init.Constant(0),
    "pad": "same-end",
    "norm": functools.partial(BatchNormLayer, epsilon=1e-3, alpha=0.01, averages_variance=True),
}
TORCHVISION = {
    "norm": functools.partial(BatchNormLayer, epsilon=PYTORCH_EPSILON, averages_variance=True)
}
STYLES: dict[str, dict[str, Any]] = {"lasagne": {}, "keras": KERAS, "pytorch": TORCHVISION}


def convLayer(
    l: Layer,
    num_filters: int,
    filter_size: Pair = (1, 1),
    stride: Pair = (1, 1),
    nonlinearity: Any = rectify,
    pad: str | Pair = "same",
    W: Any = GLOROT,
    b: Any = None,
    norm: Any = BatchNormLayer,
) -> Layer:
    """Convolution, batch norm, then the nonlinearity. There is a bias only if `b` is given.

    `W` and `b` may be an initializer class, which is instantiated with its default arguments.
    `norm=None` leaves the batch norm out.
    """
    W, b = (spec() if isinstance(spec, type) else spec for spec in (W, b))
    l = ConvolutionLayer(l, num_filters, filter_size, stride, pad, W, b)
    return batchnorm(l, nonlinearity, norm)


def basicblock(
    l: Layer,
    num_filters: int,
    stride: Pair = (1, 1),
    nonlinearity: Any = rectify,
    W: Any = GLOROT,
    last_norm: Any = BatchNormLayer,
    **conv: Any,
) -> Layer:
    """The residual branch alone: 3x3 (with the stride), then 3x3 with no nonlinearity."""
    l = convLayer(l, num_filters, (3, 3), stride, nonlinearity, W=W, **conv)
    return convLayer(l, num_filters, (3, 3), nonlinearity=None, W=W, **dict(conv, norm=last_norm))


def bottleneck(
    l: Layer,
    num_filters: int,
    stride: Pair = (1, 1),
    nonlinearity: Any = rectify,
    W: Any = GLOROT,
    last_norm: Any = BatchNormLayer,
    expansion: int = 4,
    stride_on_3x3: bool = False,
    **conv: Any,
) -> Layer:
    """The residual branch alone: 1x1 (with the stride), 3x3, then 1x1 to `4 * num_filters`.

    `stride_on_3x3` moves the stride to the 3x3 convolution, as in torchvision and timm.
    """
    first_stride, second_stride = ((1, 1), stride) if stride_on_3x3 else (stride, (1, 1))
    l = convLayer(l, num_filters, (1, 1), first_stride, nonlinearity, W=W, **conv)
    l = convLayer(l, num_filters, (3, 3), second_stride, nonlinearity, W=W, **conv)
    return convLayer(
        l, expansion * num_filters, nonlinearity=None, W=W, **dict(conv, norm=last_norm)
    )


def squeeze_excite(l: Layer, reduction: int = 16) -> Layer:
    """Scale each channel by a gate computed from the global mean (Hu et al., arXiv 1709.01507)."""
    channel_count = l.output_shape[1]
    squeezed = DenseLayer(SqueezeLayer(l), max(1, channel_count // reduction))
    gate = DenseLayer(squeezed, channel_count, nonlinearity=lasagne.nonlinearities.sigmoid)
    for dense in (squeezed, gate):
        dense.params[dense.W].remove("regularizable")
    return GateLayer(l, gate)


def residual_unit(
    l: Layer,
    block: Callable[..., Layer],
    num_filters: int,
    stride: Pair,
    shortcut: str,
    order: str = "post",
    se: str = "none",
    last_gamma: float = 1.0,
    **conv: Any,
) -> Layer:
    """relu(block(l) + l), or the variant of it that `Architecture` names."""
    norm, preact = conv.get("norm", BatchNormLayer), order == "preact"
    activated = (
        batchnorm(l, rectify, norm) if preact and not isinstance(l, NonlinearityLayer) else l
    )
    last_norm = None if preact else functools.partial(norm, gamma=lasagne.init.Constant(last_gamma))
    branch = block(activated, num_filters, stride, last_norm=last_norm, **conv)
    if se == "branch":
        branch = squeeze_excite(branch)

    channel_count = branch.output_shape[1]
    # The stride too, because the spatial shape may be (None, None).
    changes_shape = branch.output_shape != l.output_shape or (
        None in l.output_shape[2:] and lasagne.utils.as_tuple(stride, 2) != (1, 1)
    )
    if changes_shape and shortcut == "A":
        l = ZeroPadShortcutLayer(l, channel_count, stride)
    elif changes_shape and shortcut == "B":
        omits_norm = preact or conv.get("b") is not None  # Keras has a bias in its place
        options: Any = dict(conv, norm=None if omits_norm else norm)
        l = convLayer(activated, channel_count, (1, 1), stride, nonlinearity=None, **options)
    if se == "shortcut":
        l = squeeze_excite(l)

    l = branch if shortcut == "none" else ElemwiseSumLayer([branch, l])
    return l if preact else batchnorm(l, rectify, norm if order == "extra-bn" else None)


def basicstack(
    l: Layer,
    n: int,
    num_filters: int,
    stride: Pair = (1, 1),
    W: Any = GLOROT,
    shortcut: str = "A",
    **variant: Any,
) -> Layer:
    """`n` times relu(basicblock(l) + l). The first block takes the stride.

    Where the shape changes, the shortcut skips pixels and pads channels with zeros.
    """
    for _ in range(n):
        l = residual_unit(l, basicblock, num_filters, stride, shortcut, W=W, **variant)
        stride = (1, 1)
    return l


def bottlestack(
    l: Layer,
    n: int,
    num_filters: int,
    stride: Pair = (1, 1),
    W: Any = GLOROT,
    shortcut: str = "B",
    expansion: int = 4,
    stride_on_3x3: bool = False,
    **variant: Any,
) -> Layer:
    """`n` times relu(bottleneck(l) + l). The first block takes the stride.

    Where the shape changes, the shortcut is a 1x1 projection with batch norm.
    """
    block = functools.partial(bottleneck, expansion=expansion, stride_on_3x3=stride_on_3x3)
    for _ in range(n):
        l = residual_unit(l, block, num_filters, stride, shortcut, W=W, **variant)
        stride = (1, 1)
    return l


def _stack_custom_blocks(
    block: Callable[..., Layer], l: Layer, n: int, num_filters: int, stride: Pair, **unit: Any
) -> Layer:
    """As `basicstack`, for a `block(l, num_filters, stride)` that takes no other arguments."""

    def build_branch(l: Layer, num_filters: int, stride: tuple[int, int], **_: Any) -> Layer:
        branch = block(l, num_filters, stride)
        expected = tuple(-(-size // step) for size, step in zip(l.output_shape[2:], stride))
        if branch.output_shape[2:] != expected:
            raise ResNetError(
                f"the block must apply stride={stride} and pad='same': expected feature maps of "
                f"{expected}, got {branch.output_shape[2:]}"
            )
        return branch

    for _ in range(n):
        l = residual_unit(l, build_branch, num_filters, stride, **unit)
        stride = (1, 1)
    return l


def set_name(l: Layer, name: str) -> Layer:
    l.name = name  # after construction, so that its parameters keep their plain names
    return l


def build_resnet(net: Architecture, l: Layer, class_count: int, W: Any = None) -> Layer:
    """The stem, the stages and a softmax over `class_count` classes, on the input layer `l`."""
    stage_sizes = net.get_stage_sizes()
    filters, dense = INITIALIZERS[net.initialiser]
    conv = dict(STYLES[net.style], W=filters if W is None else W)
    unit = dict(conv, shortcut=net.shortcut, order=net.order, se=net.se, last_gamma=net.last_gamma)
    stack: Callable[..., Layer] = basicstack
    width = 16
    if net.block == "bottleneck":
        width, unit["expansion"] = BOTTLENECK_WIDTHS[net.width]
        stack = functools.partial(bottlestack, stride_on_3x3=net.style == "pytorch")
    elif callable(net.block):
        stack = functools.partial(_stack_custom_blocks, net.block)

    if net.layout == "imagenet":
        width *= 4
        l = convLayer(l, 64, (7, 7), (2, 2), **conv)
        l = MaxPool2DLayer(l, (3, 3), (2, 2), pad=(1, 1), ignore_border=True)
    else:
        l = convLayer(l, 16, (3, 3), **conv)
    l = set_name(l, "stem")
    for index, n in enumerate(stage_sizes):  # at 32, 16 and 8 pixels on CIFAR
        stride = (2, 2) if index else (1, 1)
        l = stack(l, n, net.widen * width * 2**index, stride, **unit)
        l = set_name(l, f"stage{index + 1}")
    if net.order == "preact":
        l = batchnorm(l, rectify, conv.get("norm", BatchNormLayer))
    l = set_name(GlobalPoolLayer(l), "features")
    l = DenseLayer(l, class_count, dense, nonlinearity=lasagne.nonlinearities.softmax)
    return set_name(l, "output")


def resnet(
    depth: int = 32,
    block: str | None = None,
    input_var: Any = None,
    W: Any | None = None,
    **variant: Any,
) -> Layer:
    """The CIFAR-10 network of 6n+2 layers, or of 9n+2 with `block='bottleneck'`.

    With `layout='imagenet'`, ResNet-18, 34, 50, 101 or 152, for 224x224 images and 1,000 classes.
    `variant` takes the other fields of `Architecture`. `W` replaces the filters' initializer.
    """
    layout = variant.get("layout", "cifar")
    if layout == "imagenet":
        net, size, class_count = create_imagenet_architecture(depth), 224, 1000
    elif layout == "cifar":
        net, size, class_count = Architecture(depth, shortcut=get_default_shortcut(block)), 32, 10
    else:
        raise ResNetError(f"resnet builds only layout='cifar' or 'imagenet', not {layout!r}")
    l = lasagne.layers.InputLayer((None, 3, size, size), input_var)
    return build_resnet(net._replace(block=block or net.block, **variant), l, class_count, W)
