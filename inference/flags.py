"""Flags: the reasons not to take an estimate at face value."""

from typing import Any

from numpy.typing import NDArray

from knowtrace.models.runtime.compilation import Bools

FLAGS = {
    "sampling": "The chains diverged or disagreed, even when run further. Do not rely on this skill's intervals.",
    "approximation": "The variational approximation is far from this skill's posterior. Use nuts.",
    "not-converged": "The search ran out of steps before it settled.",
    "constraint-binds": "The data favour guess + slip of 1 or more, so BKT describes this skill poorly.",
    "degenerate": "Guess + slip is 1 or more: a right answer counts against mastery.",
    "no-mastery": "The fit cannot support a claim of mastery in this skill, so none is given. Its predictions stand.",
    "uninformed": "No answer bears on this parameter, or it is for a different template in a skill with only one.",
    "unidentified": "No student has three answers, and fewer cannot tell the parameters apart.",
    "low-data": "It rests on fewer than 10 students, or on fewer than 10 answers that bear on it.",
    "at-bound": "The estimate is pressed against 0, 1 or a bound that was set.",
    "fixed": "The value was given, and not fitted.",
    "update-failure": "A new student's right answer lowers the network's prediction for this same question.",
}
#: These say that the fitting itself failed.
DOUBTS = ("sampling", "approximation", "not-converged", "degenerate")
#: Parameters with these flags are left out of averages over skills.
MEANINGLESS = "uninformed|unidentified"


def with_flag(flags: NDArray[Any], name: str, where: Bools) -> NDArray[Any]:
    """A copy of some parameters' flags, with one more raised."""
    flags = flags.astype(object)
    flags[where] = [f"{earlier}; {name}" if earlier else name for earlier in flags[where]]
    return flags
