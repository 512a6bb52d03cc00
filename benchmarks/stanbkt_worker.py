"""Runs in StanBKT's environment, with its default sampler settings."""

import logging

import pandas as pd
from serving import serve, timed
from stanbkt import ColumnNames, MCMCFitOptions, StandardBKT, StandardPriors, VerbosityLevel

RATES = {"initial": "pi_know", "learn": "learn", "forget": "forget", "guess": "guess", "slip": "slip"}

model = StandardBKT(verbose=VerbosityLevel.WARN)


def sample(file, seed, prior_sd):
    rows = pd.read_csv(file)
    attempt = rows.groupby("user_id").cumcount()
    columns = {ColumnNames.STUDENT_ID: rows["user_id"].astype(str), ColumnNames.CORRECTNESS: rows["correct"]}
    columns |= {ColumnNames.PROBLEM_ID: attempt.astype(str), ColumnNames.ORDER: attempt, ColumnNames.KC_ID: "skill"}
    normals = {f"{rate}_{part}": own for rate in RATES.values() for part, own in {"mu": 0.0, "std": prior_sd}.items()}
    options = MCMCFitOptions(seed=seed, show_progress=False)
    with timed() as reply:
        model.fit(pd.DataFrame(columns), StandardPriors(**normals), stan_fit_options=options, overwrite_kcs=True)
    fitted = model.fits.get_fit("skill")
    draws = {rate: fitted.stan_variable(name).reshape(options.chains, -1).tolist() for rate, name in RATES.items()}
    return reply | {"draws": draws, "divergences": int(fitted.divergences.sum())}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    serve(sample)
