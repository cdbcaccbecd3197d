import numpy as np
import pytest
import scipy.ndimage

from lasagne_resnet import crop
from lasagne_resnet.datasets.minibatches import iterate_minibatches
from lasagne_resnet.datasets.transforms import AUGMENTATIONS, apply_cutout, augment

# The largest shift, the fraction that is flipped, and SciPy's name for the edges.
EXPECTED = {
    "none": (0, 0, "grid-constant"),
    "crop": (4, 0.5, "grid-constant"),
    "keras_shift": (3.2, 0.5, "nearest"),
    "random_translation": (4, 0.5, "nearest"),
    "mirrored_copies": (4, 0.5, "grid-constant"),
    "alternating": (2, 0.5, "mirror"),
}


def test_crop_draws_every_shift_and_flip_uniformly():
    image = np.arange(1, 3073, dtype=np.float32).reshape(3, 32, 32)
    padded = np.pad(image, [(0, 0), (4, 4), (4, 4)])
    windows = [padded[:, top : top + 32, left : left + 32] for top, left in np.ndindex(9, 9)]
    counts = {window[..., ::step].tobytes(): 0 for window in windows for step in (1, -1)}
    for result in crop(np.tile(image, (162 * 50, 1, 1, 1)), np.random.RandomState(0)):
        counts[result.tobytes()] += 1
    assert 25 < min(counts.values()) and max(counts.values()) < 80


def get_epoch(name, epoch=0):
    return next(iterate_minibatches(400, 800, name, 1, epoch))


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentation_matches_scipy_and_has_its_range(name):
    max_shift, flipped_fraction, mode = EXPECTED[name]
    batch, same_batch = get_epoch(name), get_epoch(name)
    X = np.random.RandomState(0).normal(size=(len(batch.indices), 2, 12, 10)).astype(np.float32)
    actual = augment(X, name, batch.rng, batch.planned_flips)
    windows = AUGMENTATIONS[name].draw_windows(same_batch.rng, same_batch.planned_flips)
    assert actual.dtype == np.float32
    for image, result, (down, right, flip) in zip(X, actual, windows):
        expected = scipy.ndimage.shift(image, (0, -down, -right), order=1, mode=mode)
        np.testing.assert_allclose(result, expected[..., ::-1] if flip else expected, atol=2e-5)
    for offsets in windows.T[:2]:
        assert [offsets.min(), offsets.max()] == pytest.approx([-max_shift, max_shift], abs=0.1)
    assert windows[:, 2].mean() == pytest.approx(flipped_fraction, abs=0.08)


def test_cutout_zeroes_a_square_that_may_overhang():
    X, expected = np.ones((2, 2, 2, 8, 9), np.float32)
    expected[0, :, 1:5, 3:7] = expected[1, :, :2, 6:] = 0
    actual = apply_cutout(X, np.array([[3, 5], [0, 8]]), 4, (8, 9))
    assert actual.dtype == np.float32 and np.array_equal(actual, expected)


def test_planned_flips_show_both_sides_of_each_image():
    def get_pairs(*batches):
        return sorted(pair for batch in batches for pair in zip(batch.indices, batch.planned_flips))

    expected = [(index, flip) for index in range(400) for flip in (0, 1)]
    assert get_pairs(get_epoch("mirrored_copies")) == expected
    assert get_pairs(get_epoch("alternating", 4), get_epoch("alternating", 5)) == expected
