import cv2
import numpy as np
import pytest

from contract_gateway.contract.images import thumbnail


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080), (100, 90), (64, 48), (40, 30), (20, 30), (40, 7710)])
def test_a_thumbnail_is_the_mean_of_each_block(size):
    picture = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)[..., ::-1]
    exact = cv2.resize(picture.astype(np.float32), (40, 30), interpolation=cv2.INTER_AREA)
    assert np.abs(thumbnail(picture) - exact).max() <= 1
    assert (thumbnail(np.full_like(picture, 255)) == 255).all()
