"""Which network: plain data, from which `network.resnet` builds the layers."""

from typing import NamedTuple

from ..errors import ResNetError
from .references import CUSTOM_PREFIX

CONVOLUTIONS_PER_BLOCK = {"basic": 2, "bottleneck": 3}
MAX_DEPTH = 2000  # He's deepest network has 1202 layers
# Its batch norm's 1e-5, rounded up to a float32: Theano rejects the nearest one, which is lower.
PYTORCH_EPSILON = 1.0000001e-5

CHOICES = {
    "block": tuple(CONVOLUTIONS_PER_BLOCK),
    "shortcut": ("A", "B", "none"),
    "order": ("post", "preact", "extra-bn"),
    "se": ("none", "branch", "shortcut"),
    "width": ("full", "half", "quarter"),
    "style": ("lasagne", "keras", "pytorch"),
    "layout": ("cifar", "shallow", "imagenet"),
    "initialiser": ("glorot", "he", "truncated-he"),
}
# The first stage's channels inside a bottleneck, and the factor by which its output is wider.
BOTTLENECK_WIDTHS = {"full": (16, 4), "half": (8, 2), "quarter": (4, 4)}
# The blog counted its narrow networks as 32 layers; the code that it began from has these blocks.
BLOG_BOTTLENECK_STAGES = (4, 6, 6)
# By depth: the block, and its count in each stage (He et al., table 1).
IMAGENET_STAGES = {
    18: ("basic", (2, 2, 2, 2)),
    34: ("basic", (3, 4, 6, 3)),
    50: ("bottleneck", (3, 4, 6, 3)),
    101: ("bottleneck", (3, 4, 23, 3)),
    152: ("bottleneck", (3, 8, 36, 3)),
}


def count_convolutions(block: str) -> int:
    """A user's block counts as a basic one."""
    return CONVOLUTIONS_PER_BLOCK.get(block, CONVOLUTIONS_PER_BLOCK["basic"])


def get_default_shortcut(block: str | None) -> str:
    return "B" if block == "bottleneck" else "A"


def blocks_per_stage(depth: int, period: int, offset: int, description: str) -> int:
    """Return n, for a depth of `period * n + offset`."""
    if depth > MAX_DEPTH:
        raise ResNetError(f"depth {depth} exceeds the limit of {MAX_DEPTH}")
    n, remainder = divmod(depth - offset, period)
    if n < 1 or remainder:
        nearest = max(n, 1) * period + offset
        raise ResNetError(
            f"depth {depth} is impossible with {description}: "
            f"it must be {period}n+{offset}, such as {nearest} or {nearest + period}"
        )
    return n


def _get_imagenet_stages(depth: int) -> tuple[str, tuple[int, ...]]:
    if depth not in IMAGENET_STAGES:
        depths = ", ".join(map(str, IMAGENET_STAGES))
        raise ResNetError(f"the depth of an ImageNet ResNet must be one of {depths}, got {depth}")
    return IMAGENET_STAGES[depth]


class Architecture(NamedTuple):
    """docs/networks.md explains each choice."""

    depth: int = 32
    block: str = "basic"
    shortcut: str = "A"
    order: str = "post"
    se: str = "none"
    width: str = "full"  # of bottlenecks
    style: str = "lasagne"
    initialiser: str = "glorot"
    last_gamma: float = 1.0  # at the start, in each branch's last batch norm
    widen: int = 1
    layout: str = "cifar"
    builder: str = ""  # the label of a user's network, which replaces all the rest

    def get_stage_sizes(self) -> tuple[int, ...]:
        """The block count of each stage. Raise `ResNetError` for an invalid network."""
        for name, choices in CHOICES.items():
            is_custom = name == "block" and self.block.startswith(CUSTOM_PREFIX)
            if getattr(self, name) not in choices and not is_custom:
                raise ResNetError(
                    f"{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}"
                )
        if (self.shortcut, self.se) == ("none", "shortcut"):
            raise ResNetError("se='shortcut' requires shortcut='A' or 'B', got shortcut='none'")
        if self.layout == "imagenet":
            return _get_imagenet_stages(self.depth)[1]
        if self.depth == 32 and self.block == "bottleneck" and self.width != "full":
            return BLOG_BOTTLENECK_STAGES
        if self.layout == "cifar":
            period = 3 * count_convolutions(self.block)
            return (blocks_per_stage(self.depth, period, 2, f"{self.block} blocks"),) * 3
        if self.block != "basic":
            raise ResNetError(f"the shallow network has its own block, not {self.block}")
        return (blocks_per_stage(self.depth, 3, 5, "the shallow network"),) * 3

    def count_activations(self) -> int:
        """The approximate number of convolution outputs for one 32x32 image."""
        inner, expansion = BOTTLENECK_WIDTHS[self.width]
        channels = self.widen * ((2 + expansion) * inner if self.block == "bottleneck" else 2 * 16)
        return sum(
            n * 32 * 32 * channels // 2**stage for stage, n in enumerate(self.get_stage_sizes())
        )

    def __str__(self) -> str:
        if self.builder:
            return f"network {self.builder}"
        layer_count = sum(self.get_stage_sizes()) * count_convolutions(self.block) + 2
        is_shallow, is_imagenet = self.layout == "shallow", self.layout == "imagenet"
        default_shortcut = "B" if is_imagenet else get_default_shortcut(self.block)
        parts = [
            f"ResNet-{self.depth} with {'pooling' if is_shallow else self.block + ' blocks'}",
            is_imagenet and "ImageNet layout",
            self.layout == "cifar" and layer_count != self.depth and f"really {layer_count} layers",
            self.width != "full" and f"{self.width} width",
            self.widen > 1 and f"widened {self.widen} times",
            self.shortcut != default_shortcut and f"shortcut {self.shortcut}",
            {"preact": "pre-activation", "extra-bn": "batch norm after each sum"}.get(self.order),
            self.se != "none" and f"SE on the {self.se}",
            self.style == "keras" and "Keras's layers",
        ]
        return ", ".join(part for part in parts if part)


def create_imagenet_architecture(depth: int) -> Architecture:
    """The network that torchvision and timm call resnet{depth}."""
    block, _ = _get_imagenet_stages(depth)
    return Architecture(depth, block, "B", style="pytorch", initialiser="he", layout="imagenet")
