"""Each benchmark runs at a tiny size. No test depends on a time."""

import os
import re
import sys

import pytest

from tests.helpers import ROOT, check_output

pytestmark = pytest.mark.benchmark
TINY, ONCE = "--depth 8 --batch 8", "--rounds 1 --baselines"
SMALL_IMAGES = f"{TINY} --image-size 8 --channels 1"


@pytest.mark.parametrize(
    "command, pattern",
    [
        (f"speed.py {TINY} {ONCE} eager --reference .", r"step, batch 8.*\dx \| .*\dx \|"),
        (f"speed.py {SMALL_IMAGES} {ONCE} eager eager-bfloat16", r"1x8x8 images.*\dx \|"),
        (f"speed.py {SMALL_IMAGES} {ONCE} eager --recipe speedrun", r"speedrun.*\dx \|"),
        (
            f"speed.py {ONCE} eager --imagenet --depth 18 --batch 2 --image-size 64",
            r"ResNet-18.*\dx",
        ),
        (f"serial_fraction.py {TINY} --steps 2 --optimiser adam", r"\d% \|"),
        ("inference.py --batches 200 --rounds 1", r"200 \|.*\dx \|"),
        ("startup.py --tiny --reference .", r"one image.*\dx \|"),
        (f"breakdown.py {TINY} --steps 2 --matrix-size 256", r"whole step \| \d"),
        ("datasets.py --counts 20 40", r"(?s)20 \| directory \| \d.*40 \| CSV \| \d"),
        ("old_scripts.py --networks vgg --batch 2 --rounds 1 --baselines eager", r"vgg.*\dx \|"),
        ("startup.py --tiny", r"20 experiments.* \| \d"),
        (
            f"gpu.py {TINY} --steps 2 --seeds 1 2 --precision tf32 --no-compile",
            r"(?s)tf32 \| \d.*max-pooling \| \d.*2 of 2 steps.*2 seeds at once",
        ),
    ],
    ids=lambda value: value.split()[0],
)
def test_benchmark_prints_its_results(command, pattern, real_data):
    script, *arguments = command.split()
    path = os.pathsep.join([str(ROOT), os.getenv("LASAGNE_MASTER", "")])
    output = check_output(
        [sys.executable, ROOT / "benchmarks" / script, *arguments], PYTHONPATH=path
    )
    assert re.search(pattern, output), output
