"""How far the paper's η is from the true η after IRFIL, and the true one from finite differences."""

import time

import numpy as np
from sklearn.datasets import load_diabetes

from leakgrid import FisherInformationLoss, fisher_information_loss
from leakgrid_workers.base.arrays import Array

ROWS, STEP = 20, 1e-5


def fit(table: Array, updates: int = 10) -> FisherInformationLoss:
    return fisher_information_loss(table[:, :-1], table[:, -1], "least_squares", l2=0.01, irfil=updates)


def main() -> None:
    table = np.column_stack(load_diabetes(return_X_y=True))
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    fil, by_differences = fit(table), []
    for row in range(ROWS):
        nudges = np.zeros((table.shape[1], *table.shape))
        nudges[:, row] = STEP * np.eye(table.shape[1])
        jacobian = [(fit(table + nudge).weights - fit(table - nudge).weights) / (2 * STEP) for nudge in nudges]
        by_differences.append(np.linalg.norm(jacobian, 2))
    print(f"Finite differences of {ROWS} rows are within {np.abs(by_differences / fil.eta[:ROWS] - 1).max():.0e}")
    low, median, high = np.quantile(fil.eta / fil.paper_eta, [0, 0.5, 1])
    print(f"True η over the paper's: from {low:.2f} to {high:.2f}, with a median of {median:.2f}")
    started = time.perf_counter()
    largest = fit(table, 0).eta.max(), fil.paper_eta.max(), fit(table).eta.max()
    print("Largest η: {:.4f} without IRFIL, {:.4f} by the paper, and {:.4f} in truth".format(*largest))
    print(f"Fitting and differentiating took {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()
