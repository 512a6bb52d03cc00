"""Runs in pyKT's environment. Each line read asks for one epoch; each line written has its times and validation AUC.

Histories are cut and padded to 200 answers, as pyKT does, and Adam has pyKT's default rate. The batches are
tensors already, so none of pyKT's data loading is charged to it.
"""

import json
import sys
import time
from pathlib import Path

import torch
from pykt.models.dkvmn import DKVMN
from sklearn.metrics import roc_auc_score

LENGTH, BATCH = 200, 32


def padded(students: list[list[list[int]]]) -> torch.Tensor:
    """(pieces, LENGTH, 3): question, answer, and 1 unless it is padding."""
    pieces = [piece for steps in students for piece in torch.tensor([[*step, 1] for step in steps]).split(LENGTH)]
    return torch.nn.utils.rnn.pad_sequence(pieces, batch_first=True)


def predict(model: DKVMN, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    question, correct, real = batch.unbind(-1)
    return model(question, correct)[real == 1], correct[real == 1].float()


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    torch.manual_seed(0)
    training, validation = padded(job["training"]), padded(job["validation"])
    model = DKVMN(job["questions"], dim_s=job["width"], size_m=job["slots"])
    optimiser = torch.optim.Adam(model.parameters(), 0.001)
    print(json.dumps({"updates": -(-len(training) // BATCH)}), flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        model.train()
        for batch in training[torch.randperm(len(training))].split(BATCH):
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy(*predict(model, batch)).backward()
            optimiser.step()
        trained = time.perf_counter()
        model.eval()
        with torch.no_grad():
            predicted, correct = map(torch.cat, zip(*(predict(model, b) for b in validation.split(BATCH)), strict=True))
        auc = roc_auc_score(correct, predicted)
        print(json.dumps({"training": trained - start, "whole": time.perf_counter() - start, "auc": auc}), flush=True)
