from unittest import mock

import pytest
import torch

from kernellab._runtimes.graphs import captured


def test_the_call_before_a_capture_comes_after_a_wait_for_the_current_stream(monkeypatch):
    cuda = mock.MagicMock(**{"mem_get_info.return_value": (1, 1)})
    monkeypatch.setattr(torch, "cuda", cuda)
    captured(lambda: cuda.kernel)
    wait = mock.call.Stream().wait_stream(cuda.current_stream.return_value)
    assert cuda.mock_calls.index(wait) < cuda.mock_calls.index(mock.call.kernel())


@pytest.mark.gpu
def test_the_call_before_a_capture_sees_inputs_that_are_written_late():
    x, copies = torch.zeros(8, device="cuda"), []
    torch.cuda.synchronize()
    torch.cuda._sleep(10**8)
    x.fill_(1)
    captured(lambda: lambda: copies.append(x.clone()))
    assert copies[0].tolist() == [1] * 8
