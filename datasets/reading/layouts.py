"""Known layouts, declared as data. Headers are as `plain` leaves them: lower-case letters and digits."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

Names = Mapping[str, tuple[str, ...]]

_TIME_NAMES = ("timestamp", "datetime", "starttime", "answeredat", "createdat")
#: Headers that are read without being named, most preferred first.
USUAL_NAMES: Names = {
    "student": ("student", "studentid", "userid", "user", "anonstudentid", "learner", "learnerid", "uid"),
    "skill": ("skill", "skillid", "skillname", "kc", "kcid", "concept", "conceptid", "knowledgecomponent"),
    "skill name": ("skillname",),
    "correct": ("correct", "iscorrect", "correctness", "answeredcorrectly"),
    "order": ("order", "orderid", *_TIME_NAMES),
    "template": ("template", "templateid"),
    "item": ("item", "itemid", "problemid", "problem", "questionid", "question"),
}
#: Where the order of the answers is no time, these headers may have one.
CLOCK_NAMES = ("clock", "firsttransactiontime", *_TIME_NAMES, "date", "time")


@dataclass(frozen=True)
class Layout:
    """A family of tables: the headers that identify it, and how it differs from a plain one.

    Attributes:
        signature: Headers that all its tables have.
        only: If given, a pattern that all its other headers must match.
        names: Replacements for the usual names, and the names of its own roles.
        joined: Roles that several columns fill together.
        problem: The headers that together name the problem of which an item is one step.
        one_skill: Without a skill column, all its answers are to one skill.
        skill_separator: What joins an answer's skills, besides `~~`. With None, the cells show it.
        collapsed_skills: A header whose values, such as `1_13`, join the numbers of several skills.
        no_skill: Its own words for a blank skill.
        verdicts: Its own words for answers, with "" for no answer.
        not_answers: Words in the answer column that mark another kind of row, each with its name in `Log.dropped`.
        pass_mark: The score from which an answer is right, where it gives partial credit.
        keep_retries: The default of that option, where the layout settles it.
        kc_models: Its skills are in columns called `KC (model)`.
        quoted: Whether a quotation mark can protect a tab.
        lists: Each row has one student's answers, and each cell a list with commas.
    """

    name: str
    signature: tuple[str, ...] = ()
    only: str | None = None
    names: Names = field(default_factory=dict)
    joined: Names = field(default_factory=dict)
    problem: tuple[str, ...] = ("assistmentid",)
    one_skill: bool = False
    skill_separator: str | None = None
    collapsed_skills: str | None = None
    no_skill: tuple[str, ...] = ()
    verdicts: Mapping[str, str] = field(default_factory=dict)
    not_answers: Mapping[str, str] = field(default_factory=dict)
    pass_mark: float | None = None
    keep_retries: bool | None = None
    kc_models: bool = False
    quoted: bool = True
    lists: bool = False


def _datashop(name: str, signature: tuple[str, ...], names: Names, response: tuple[str, ...] = ()) -> Layout:
    wrong = ("hint", "error", "bug", "jit", "initial_hint", "hint_level_change")
    return Layout(
        name,
        ("anonstudentid", *signature),
        names={**names, "item": (*USUAL_NAMES["item"], "problemname")},
        joined={"item": ("problemname", "stepname"), "response": response},
        problem=("problemname", "problemview"),
        skill_separator="",
        verdicts={"ok": "1", **dict.fromkeys(wrong, "0"), "unknown": "", "ungraded": ""},
        not_answers={"study": "study trial"},
        kc_models=True,
        quoted=False,
    )


PADDING = "padding or overlap"

_SCAFFOLDING = {"original": ("original",)}
_STEP = ("problemhierarchy", "problemname", "problemview", "stepname", "firsttransactiontime")
_TRANSACTIONS = {"order": ("time",), "turn": ("attemptatstep",), "response": ("transactionid",)}

_ASSISTMENTS_2009 = Layout(
    "ASSISTments 2009 or pyBKT", names=_SCAFFOLDING, collapsed_skills="skillid", verdicts={"-1": ""}
)
# It has a row for each action. Its makers describe `attemptCount` as a running total, so that is not read.
_ASSISTMENTS_2017 = Layout(
    "ASSISTments 2017",
    names={"student": ("studentid", "itestid"), "order": ("actionnum", "actionid", "starttime"), **_SCAFFOLDING},
    no_skill=("noskill",),
    keep_retries=False,
)
#: The roles of pyKT's lists, which its files without a header share.
PYKT = Layout(
    "pyKT",
    ("uid", "responses"),
    names={
        "skill": ("concepts", "questions"),
        "correct": ("responses",),
        "item": ("questions",),
        "order": (),
        "repeat": ("isrepeat",),
        "mask": ("selectmasks",),
    },
    skill_separator="_",
    not_answers={"-1": PADDING},
    lists=True,
)

#: The first that fits a table's headers is its layout.
LAYOUTS = (
    Layout(
        "a Log's frame",
        ("student", "skill", "response", "attempt"),
        names={"order": ("response",), "response": ("response",), "same problem": ("sameproblem",)},
        skill_separator="",
        keep_retries=True,
    ),
    Layout(
        "ASSISTments 2012",
        ("userid", "problemlogid"),
        names={
            "skill": ("skillid", "skill"),
            "skill name": ("skill",),
            "order": ("starttime", "problemlogid"),
            "response": ("problemlogid",),
            **_SCAFFOLDING,
        },
        pass_mark=1,
    ),
    Layout(
        "ASSISTments 2015",
        ("userid", "logid", "sequenceid"),
        names={"skill": (*USUAL_NAMES["skill"], "sequenceid"), "order": ("orderid", "logid")},
        pass_mark=1,
    ),
    replace(_ASSISTMENTS_2009, signature=("userid", "orderid")),
    replace(_ASSISTMENTS_2009, signature=("userid", "problemid")),
    replace(_ASSISTMENTS_2017, signature=("studentid", "problemid", "original", "starttime")),
    replace(_ASSISTMENTS_2017, signature=("itestid", "problemid")),
    _datashop("DataShop transactions", ("attemptatstep", "outcome"), {"correct": ("outcome",), **_TRANSACTIONS}),
    _datashop(
        "DataShop student-step",
        ("firstattempt",),
        {"correct": ("firstattempt",), "order": ("firsttransactiontime",)},
        _STEP,
    ),
    # Its opportunity counts follow its row numbers, and its times do not always.
    _datashop("KDD Cup 2010", ("correctfirstattempt",), {"correct": ("correctfirstattempt",), "order": ("row",)}),
    # People keep a few columns of an export, and add their own.
    _datashop(
        "DataShop transactions",
        ("outcome",),
        {"correct": (*USUAL_NAMES["correct"], "outcome"), "response": ("transactionid",)},
    ),
    # These repeat a student's history before each answer, and mask the first. `qidxs` numbers the answers.
    replace(
        PYKT,
        signature=(*PYKT.signature, "qidxs"),
        names={**PYKT.names, "order": ("qidxs",), "response": ("qidxs",), "repeat": (), "mask": ()},
    ),
    PYKT,
    Layout(
        "StanBKT",
        ("studentid", "problemid", "correct", "timestamp"),
        only="(student|problem)group.*",
        one_skill=True,
    ),
    Layout("a plain table"),
)

#: These have no header, and are known by their cells.
HMM_SCALABLE = Layout("hmm-scalable", skill_separator="~", verdicts={"2": "0"})
WIDE = Layout("a wide table", names={"order": ()}, one_skill=True)


def plain(header: object) -> str:
    return re.sub(r"[\W_]", "", str(header).casefold())


def layout_of(headers: Sequence[str]) -> Layout:
    present = {plain(header) for header in headers} - {""}

    def fits(layout: Layout) -> bool:
        others = present.difference(layout.signature)
        has_no_strangers = layout.only is None or all(re.fullmatch(layout.only, header) for header in others)
        return present.issuperset(layout.signature) and has_no_strangers

    return next(filter(fits, LAYOUTS))
