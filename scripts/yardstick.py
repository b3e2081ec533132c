"""The yardstick for speed: PyTorch's training steps on a head of the shape that cmix-obias published.

It has 93 inputs, a SiLU layer of 32, an LSTM of 32 over 64 rows, and one output that is added to the compressor's
logit: 11,489 weights. The data set's columns fill the first inputs, and zeros the rest, which costs a step as much as
real features would. Only the steps are timed, with every row on the device already.

Example: python3 scripts/yardstick.py blocks --threads 2
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

INPUTS = 93
WIDTH = 32
SEQUENCE_ROWS = 64
WARM_UP_STEPS = 5


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear(INPUTS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.output = nn.Linear(WIDTH, 1)

    def forward(self, inputs: Tensor, logits: Tensor) -> Tensor:
        hidden, _ = self.lstm(nn.functional.silu(self.dense(inputs)))
        return logits + self.output(hidden).squeeze(-1)


def read_rows(data: Path) -> Tensor:
    """The training blocks as sequences. A row has the inputs, the compressor's logit and the bit."""
    manifest = json.loads((data / "manifest.json").read_text(encoding="utf-8-sig"))
    blocks = []
    for folder in (data / "blocks" / block["id"] for block in manifest["blocks"] if block["split"] == "train"):
        bits = np.fromfile(folder / "labels_u8.bin", np.uint8)
        columns = np.fromfile(folder / "experts_i8.bin", np.int8).reshape(len(bits), -1)[:, :INPUTS]
        rows = torch.zeros(len(bits), INPUTS + 2)
        rows[:, : columns.shape[1]] = torch.from_numpy(columns) / 32
        rows[:, INPUTS] = torch.from_numpy(np.fromfile(folder / "final_p_u16.bin", "<u2") / 65536).logit()
        rows[:, INPUTS + 1] = torch.from_numpy(bits)
        blocks.append(rows[: len(bits) - len(bits) % SEQUENCE_ROWS].view(-1, SEQUENCE_ROWS, INPUTS + 2))
    return torch.cat(blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a data set's folder, with 16-bit probabilities")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-rows", type=int, default=8192)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    rows = read_rows(args.data).to(args.device)
    inputs, logits, bits = (part.contiguous() for part in (rows[..., :INPUTS], rows[..., INPUTS], rows[..., -1]))
    head = Head().to(args.device)
    optimizer = torch.optim.AdamW(head.parameters(), lr=2e-3, fused=True)

    def epoch(most_steps: int | None = None) -> float:
        """The last step's loss. Reading it waits for the device."""
        order = torch.randperm(len(rows), device=args.device)
        for batch in order.split(max(args.batch_rows // SEQUENCE_ROWS, 1))[:most_steps]:
            loss = nn.functional.binary_cross_entropy_with_logits(head(inputs[batch], logits[batch]), bits[batch])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
        return loss.item()

    epoch(WARM_UP_STEPS)
    start = time.perf_counter()
    losses = [epoch() for _ in range(args.epochs)]
    result = {
        "step_rows_per_second": args.epochs * bits.numel() / (time.perf_counter() - start),
        "parameters": sum(weights.numel() for weights in head.parameters()),
        "last_loss": losses[-1],
        "torch": torch.__version__,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
