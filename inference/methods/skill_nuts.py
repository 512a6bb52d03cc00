"""NUTS for skills that share no parameter. Each skill is a posterior of its own."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit

from knowtrace.inference.methods.estimate import Estimate
from knowtrace.inference.methods.mode_search import sampler_modes
from knowtrace.inference.methods.nuts import NEGLIGIBLE, sample_until_sound
from knowtrace.inference.methods.proposals import MOST_PARAMETERS, logit_roots
from knowtrace.inference.methods.sampler_runs import STATISTICS, Run, Sampler, sampler_of
from knowtrace.inference.parallel.checkpoints import Arrays
from knowtrace.inference.settings import Request
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.program import program_of
from knowtrace.models.bkt.unpooled.batches import SkillBatch
from knowtrace.models.runtime.compilation import Floats


@dataclass(frozen=True, eq=False)
class _SkillSpace:
    """One skill of a batch. Its shares' logits are `root @ position`, or without a root the position itself."""

    batch: SkillBatch
    skill: int
    root: Floats | None
    is_fused: bool

    @property
    def target(self) -> Any:
        return self.batch.target(self.skill, self.root) if self.is_fused else self.skill

    def values_at(self, positions: Floats) -> Floats:
        """A constant has no R-hat, so a fixed parameter's share stands in for it."""
        shares = expit(positions if self.root is None else positions @ self.root.T)
        values = self.batch.values(shares[None], slice(self.skill, self.skill + 1))[0]
        return np.where(self.batch.is_fixed[self.skill], shares, values)

    def position_of(self, logits: Floats) -> Floats:
        return logits if self.root is None else np.asarray(np.linalg.solve(self.root, logits.T).T, float)

    def refitted(self, values: Floats, last: Floats) -> tuple["_SkillSpace", Floats]:
        return self, last


def sample_skills(design: Design, batch: SkillBatch, request: Request) -> Estimate:
    """The fused density has a posterior for each skill. A library's model has them all at once."""
    settings = request.settings
    rng = np.random.default_rng(request.seed)
    modes = sampler_modes(batch, request.seed, request.label)
    is_fused = request.backend == "fused"
    is_whitened = is_fused and batch.n_parameters <= MOST_PARAMETERS
    roots = list(logit_roots(batch, modes, request.seed, request.label)) if is_whitened else [None] * len(batch)
    spaces = [_SkillSpace(batch, skill, root, is_fused) for skill, root in enumerate(roots)]

    # R-hat can only notice a second mode if some chain starts in it.
    logits = logit(batch.shares(modes.rivals(settings.chains, NEGLIGIBLE)))
    logits += rng.uniform(-0.5, 0.5, logits.shape)
    starts = np.array(list(map(_SkillSpace.position_of, spaces, logits)))
    sample = sampler_of(request.backend)
    if not is_fused:
        sample = partial(_sample_together, sample, design, batch)
    sampled = sample_until_sound(sample, spaces, starts, settings, rng, request.label)
    checks = {name: np.where(batch.is_fixed, np.nan, sampled.checks[name]) for name in ("r_hat", "ess_bulk")}
    return Estimate(
        sampled.values, modes.binds, {"sampling": sampled.failed}, sampled.checks | checks, sampled.statistics
    )


def _sample_together(sample: Sampler, design: Design, batch: SkillBatch, run: Run, label: str | None) -> Arrays:
    """Sample some of a batch's skills as one model, whose coordinates are their free parameters end to end."""
    which = np.array(run.targets)
    is_free = ~batch.is_fixed[which]
    n_skills, n_chains, width = run.starts.shape
    # A fixed parameter's share is uniform.
    positions = np.random.default_rng(run.seeds[0]).logistic(size=(n_chains, run.pace.draws, n_skills, width))
    statistics = {name: np.zeros((1, n_chains, run.pace.draws), dtype) for name, dtype in STATISTICS.items()}
    if is_free.any():
        log = design.log.select(skills=[design.skills[skill] for skill in batch.skills[which]])
        program = program_of(Design.of(design.model, log)).anonymous()
        starts = run.starts.swapaxes(0, 1)[None, :, is_free]
        statistics = sample(replace(run, targets=[program], starts=starts, seeds=run.seeds[:1]), label)
        positions[:, :, is_free] = statistics.pop("positions")[0]
    # The skills have their transitions in common, and an equal part of each sum.
    statistics["lp"] = statistics["lp"] / n_skills
    statistics["energy"] = statistics["energy"] / n_skills
    by_skill = {name: np.repeat(values, n_skills, axis=0) for name, values in statistics.items()}
    return {"positions": np.moveaxis(positions, 2, 0), **by_skill}
