"""Simulation-based calibration of students' shared effects: truths from the model's prior, and then posteriors.

The prior's draws are from the NumPyro model, and the posteriors from the fused density. Students' answers are simulated
here, with the stop rule. The run fails if the truths' ranks depart from uniform by more than sampling error.
"""

import argparse
import sys

import jax
import numpy as np
import pandas as pd
from numpyro.infer import Predictive
from scipy import stats
from scipy.special import expit
from tqdm import tqdm

import knowtrace as kt

STUDENT = kt.By("student", shared=True)
MODEL = kt.BKT(varies={"learn": STUDENT, "slip": STUDENT})
RATES = ["initial", "learn", "guess", "slip"]
FALSE_ALARM = 0.05
RANK_BINS = 10
MOST_ATTEMPTS = 10


def skill_builders(logits: np.ndarray, rng: np.random.Generator) -> kt.Log:
    """From (students, skills, 4) logits, where guess's is of its share of 1 - slip."""
    rows = []
    for student, skill in np.ndindex(logits.shape[:2]):
        initial, learn, guess_share, slip = expit(logits[student, skill])
        known = rng.random() < initial
        streak = 0
        for _ in range(MOST_ATTEMPTS):
            correct = rng.random() < (1 - slip) * (1 if known else guess_share)
            rows.append((f"{student:03}", skill, int(correct)))
            known = known or rng.random() < learn
            streak = streak + 1 if correct else 0
            if streak == 3:
                break
    return kt.read_log(pd.DataFrame(rows, columns=["student", "skill", "correct"]))


def ranks(prior: dict, options: argparse.Namespace, seed: int) -> dict[str, float]:
    """Each watched truth's rank among its posterior draws, as a share."""
    means = prior["population_mean"]
    skill_sds, student_sds = np.split(prior["population_sd"], [len(RATES)])
    effects = prior["level_offset"].reshape(2, -1) * student_sds[:, None]
    logits = np.tile(means + prior["skill_offset"] * skill_sds, (options.students, 1, 1))
    logits[..., [RATES.index("learn"), RATES.index("slip")]] += effects.T[:, None]
    log = skill_builders(logits, np.random.default_rng(seed))
    posterior = kt.fit(log, MODEL, chains=2, draws=300, retries=0, seed=seed, progress=False).posterior

    pairs = {}
    for rate, sd, effect in zip(("learn", "slip"), student_sds, effects, strict=True):
        draws = posterior["levels"].sel(level=[f"{rate}[student={student}]" for student in log.students])
        pairs[f"{rate}: sd of students"] = (posterior["population_sd"].sel(term=f"{rate}[student]"), sd)
        pairs[f"{rate}: one student"] = (draws.isel(level=0), effect[0])
        pairs[f"{rate}: mean of students"] = (draws.mean("level"), effect.mean())
        pairs[f"{rate}: population mean"] = (posterior["population_mean"].sel(term=rate), means[RATES.index(rate)])
    return {name: (draws < truth).mean().item() for name, (draws, truth) in pairs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--students", type=int, default=30)
    parser.add_argument("--skills", type=int, default=5)
    options = parser.parse_args()

    layout = skill_builders(np.zeros((options.students, options.skills, len(RATES))), np.random.default_rng(0))
    priors = jax.device_get(Predictive(MODEL.to_numpyro(layout), num_samples=options.sets)(jax.random.key(0)))
    sets = ({name: draws[number] for name, draws in priors.items()} for number in range(options.sets))
    table = pd.DataFrame([ranks(prior, options, seed) for seed, prior in enumerate(tqdm(sets, total=options.sets))])
    p_values = table.apply(lambda shares: stats.chisquare(np.histogram(shares, RANK_BINS, (0, 1))[0]).pvalue)
    coverage = table.apply(lambda shares: shares.between(0.025, 0.975).mean())
    print(pd.DataFrame({"coverage": coverage, "uniform_ranks_p": p_values}).round(3).to_string())
    if p_values.min() < FALSE_ALARM / len(p_values):
        sys.exit("The intervals are not calibrated.")


if __name__ == "__main__":
    main()
