"""How well predictions match the answers."""

import numpy as np
import pandas as pd
from sklearn import metrics


def score(predictions: pd.DataFrame) -> "pd.Series[float]":
    """auc, rmse, mae and log_loss, pooled over the rows of `Fit.predict`. AUC is NaN if all answers agree.

    >>> score(pd.DataFrame({"correct": [0, 0, 1, 1], "p_correct": [0.2, 0.5, 0.5, 0.8]}))["auc"].item()
    0.875
    """
    correct, predicted = predictions["correct"].to_numpy(), predictions["p_correct"].to_numpy()
    return pd.Series(
        {
            "auc": metrics.roc_auc_score(correct, predicted) if np.ptp(correct) else np.nan,
            "rmse": metrics.root_mean_squared_error(correct, predicted),
            "mae": metrics.mean_absolute_error(correct, predicted),
            "log_loss": metrics.log_loss(correct, predicted, labels=[0, 1]),
        }
    )
