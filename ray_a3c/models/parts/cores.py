"""Recurrent cores. The state is one tensor, [B, S], which is passed in and out."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ray_a3c.models.parts.encoders import require_memory


class Core(nn.Module):
    """An LSTM, whose state is h and c side by side, or a GRU."""

    def __init__(self, kind: str, size: int) -> None:
        super().__init__()
        self._is_lstm = kind == "lstm"
        self.state_size = 2 * size if self._is_lstm else size
        require_memory((8 if self._is_lstm else 6) * size**2)
        self.cell = nn.LSTM(size, size) if self._is_lstm else nn.GRU(size, size)
        for parameter in self.cell.parameters():
            if parameter.ndim == 2:
                nn.init.orthogonal_(parameter)
            else:
                nn.init.zeros_(parameter)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step. It is written out, which is faster than torch's module at this size, and exports to ONNX."""
        input_weight, hidden_weight, input_bias, hidden_bias = self.cell.parameters()
        from_input = linear(features, input_weight, input_bias)
        if self._is_lstm:
            hidden, cell = state.chunk(2, dim=1)
            gates = from_input + linear(hidden, hidden_weight, hidden_bias)
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            hidden = output_gate.sigmoid() * cell.tanh()
            return hidden, torch.cat([hidden, cell], dim=1)
        reset, update, candidate = from_input.chunk(3, dim=1)
        reset_h, update_h, candidate_h = linear(state, hidden_weight, hidden_bias).chunk(3, dim=1)
        candidate = (candidate + (reset + reset_h).sigmoid() * candidate_h).tanh()
        hidden = candidate + (update + update_h).sigmoid() * (state - candidate)
        return hidden, hidden

    def unroll(self, features: Tensor, state: Tensor, restarted: Tensor) -> Tensor:
        """Run over features, [T, B, F]. `restarted`, [T, B], zeroes an env's state after that step."""
        cuts = (restarted[:-1].any(dim=1).nonzero()[:, 0] + 1).tolist()
        outputs = []
        for start, end in pairwise([0, *cuts, len(features)]):
            if end - start == 1:
                output, state = self.step(features[start], state)
                output = output[None]
            elif self._is_lstm:
                halves = tuple(half.contiguous() for half in state[None].chunk(2, dim=2))
                output, halves = self.cell(features[start:end], halves)
                state = torch.cat(halves, dim=2)[0]
            else:
                output, state = self.cell(features[start:end], state[None])
                state = state[0]
            state = state * ~restarted[end - 1, :, None]
            outputs.append(output)
        return torch.cat(outputs)
