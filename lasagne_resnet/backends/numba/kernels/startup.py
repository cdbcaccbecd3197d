"""Compiles the kernels or loads them from the disk cache."""

import logging
from typing import Any

import numpy as np
from numba.core import event

from .unit import Norm, Unit

logger = logging.getLogger(__name__)


class _CompileListener(event.Listener):
    has_compiled = False

    def on_start(self, _: Any) -> None:
        if not _CompileListener.has_compiled:
            _CompileListener.has_compiled = True
            logger.info("Compiling the kernels for this CPU: once, in under a minute")

    def on_end(self, _: Any) -> None:
        pass


def load_kernels(training: bool) -> None:
    """Run the smallest unit. Sizes are arguments of the kernels, so it compiles all of them."""
    ones = np.ones((2, 2, 2, 2), np.float32)
    with event.install_listener("numba:compile", _CompileListener()):
        unit = Unit(ones, W=ones, norm=Norm(ones[0, 0, 0], ones[0, 0, 0], epsilon=1))
        if training:
            unit.backward(Unit(unit.output).backward(None).input)
