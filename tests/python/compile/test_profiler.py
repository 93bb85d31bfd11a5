"""AOE's kernels in `torch.profiler`."""

import pytest
import torch

import aoe


@pytest.mark.usefixtures("graph_mode")
@pytest.mark.parametrize("compiled", [False, True])
def test_each_kernel_is_an_event_with_its_shapes(compiled):
    def layer(x, w):
        return torch.softmax(x @ w, -1)

    x, w = torch.randn(37, 96), torch.randn(96, 41)
    expected = layer(x, w)
    if compiled:
        layer = torch.compile(layer, backend="aoe")
    else:
        aoe.enable(force=True)
    layer(x, w)
    with torch.profiler.profile() as profile:
        results = [layer(x, w) for _ in range(3)]
    torch.testing.assert_close(results[-1], expected)
    ours = [event for event in profile.key_averages() if event.key.startswith("aoe::")]
    assert len(ours) >= 2
    assert all(event.count == 3 and event.cpu_time_total > 0 for event in ours)
    assert any(all(word in event.key for word in ("matmul", "37", "96", "41")) for event in ours)
