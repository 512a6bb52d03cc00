"""How often a variational network's 95% intervals hold the true P(correct), on one simulated log of each size."""

import pandas as pd
from processes import show

import knowtrace as kt


def main() -> None:
    parameters = kt.typical_parameters()
    new_students = kt.simulate(parameters, students=500, seed=0)
    truth = kt.from_parameters("bkt-st", parameters).predict(new_students)["p_correct"]
    rows = {}
    for n_students in (50, 250, 2000):
        log = kt.simulate(parameters, students=n_students, seed=n_students)
        predicted = kt.fit(log, kt.DKVMN(templates=True), method="svi").predict(new_students)
        lower = predicted["p_correct_lower"]
        upper = predicted["p_correct_upper"]
        rows[n_students] = {"coverage": truth.between(lower, upper).mean(), "mean width": (upper - lower).mean()}
    show("By the number of students who were fitted.", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
