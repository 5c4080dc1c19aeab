import numpy as np
import pytest

from nightcrew.models.local_weights import q4_k, q8_0


def from_q8_0(packed):
    blocks = packed.reshape(-1, 34)
    return (blocks[:, :2].copy().view(np.float16).astype(np.float32) * blocks[:, 2:].view(np.int8)).ravel()


def from_q4_k(packed):
    """One group at a time, as GGML describes the format."""
    weights = []
    for block in packed.reshape(-1, 144):
        (scale_step, offset_step), sixes = block[:4].view(np.float16).astype(float), block[4:16].tolist()
        for group in range(8):
            if group < 4:
                scale, offset = sixes[group] & 63, sixes[group + 4] & 63
            else:
                scale = sixes[group + 4] & 15 | sixes[group - 4] >> 6 << 4
                offset = sixes[group + 4] >> 4 | sixes[group] >> 6 << 4
            levels = block[16 + group // 2 * 32 :][:32] >> group % 2 * 4 & 15
            weights += list(scale_step * scale * levels - offset_step * offset)
    return np.array(weights)


@pytest.mark.parametrize(("pack", "unpack", "most"), [(q8_0, from_q8_0, 0.01), (q4_k, from_q4_k, 0.08)])
@pytest.mark.parametrize(("middle", "spread"), [(0, 0.02), (0, 3), (0.5, 0.1), (-0.5, 0.1), (0.25, 0), (0, 0)])
@pytest.mark.filterwarnings("error")
def test_weights_come_back_near_what_they_were(pack, unpack, most, middle, spread):
    weights = np.random.default_rng(1).normal(middle, spread, 256 * 20).astype(np.float32)
    assert np.linalg.norm(unpack(pack(weights)) - weights) <= most * np.linalg.norm(weights)
