"""The parser: the commands, and the arguments of each. It only declares, so it needs none of the numerical libraries.

What a command parses becomes the keywords of the function of that name in `commands`.
"""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from importlib.metadata import version

import knowtrace
from knowtrace.cli import option_values
from knowtrace.cli.option_group import OptionGroup
from knowtrace.cli.shared_options import (
    add_data,
    add_model_options,
    add_reading_options,
    add_results_options,
    add_run_options,
    add_sampler_settings,
    add_saved_fit,
    add_table_output,
)


def make_parser() -> ArgumentParser:
    commands = [
        ("fit", "fit models to a log, and write the fits, their tables and a report", _declare_fit),
        ("inspect", "say how a log was read, what it supports, and whether it leaks its answers", _declare_inspect),
        ("predict", "apply a saved fit to a log", _declare_predict),
        ("mastery", "say who has mastered what, who is stuck, and which skills need attention", _declare_mastery),
        ("policies", "compare rules for when a student may stop practising", _declare_policies),
        ("export", "write a fit's parameters for a tutor to use", _declare_export),
        ("compare", "score models, or labellings of skills, on held-out answers", _declare_compare),
        ("shifts", "estimate how far a repeated template moves guess and slip", _declare_shifts),
        ("effect", "estimate how far a rate differs between the arms of an experiment", _declare_effect),
        ("audit", "check whether models' predictions move as they should, on held-out students", _declare_audit),
        ("report", "rebuild the report from saved results, or make one from a log", _declare_report),
        ("download", "fetch one of the papers' data sets, and show its terms", _declare_download),
        ("simulate", "write a simulated log of skill-builders", _declare_simulate),
    ]
    parser = ArgumentParser("knowtrace", description=knowtrace.__doc__)
    parser.add_argument("--version", action="version", version=f"knowtrace {version('knowtrace')}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose, declare in commands:
        declare(subparsers.add_parser(name, help=purpose, description=purpose.capitalize() + ".", allow_abbrev=False))
    return parser


def _declare_fit(parser: ArgumentParser) -> None:
    add_data(parser)
    add_run_options(parser)
    add_reading_options(parser)
    add_model_options(parser)
    parser.add_argument("--no-report", dest="report", action="store_false", help="only fit: no analyses and no report")
    parser.add_argument(
        "--networks",
        action=BooleanOptionalAction,
        help="also train the networks, and audit all models (default: only with no DATA, --model or --method)",
    )
    add = parser.add_argument_group("extra groups in the BKT family's fit files").add_argument
    add("--log-likelihood", action="store_true", help="the log-likelihood by student, for az.loo")
    add(
        "--student-ids",
        action="store_true",
        help="the same; and label it, and students' shared effects, with their ids",
    )
    add("--predictive", action="store_true", help="prior and posterior predictive draws")


def _declare_inspect(parser: ArgumentParser) -> None:
    add_data(parser)
    add_reading_options(parser)


def _declare_predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_saved_fit(parser)
    add_data(parser)
    add_table_output(parser, "predictions.csv")
    add("--trace", action="store_true", help="write a row per response and skill, with mastery and intervals")
    add("--raw", action="store_true", help="with --trace: the hidden state even of skills that cannot support mastery")
    add("--allow-unseen", action="store_true", help="predict from population values even if every skill is new")
    add("--quiet", action="store_true", help="show no progress and no scores")
    add_reading_options(parser)


def _declare_mastery(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_sources(
        parser,
        "a saved fit (.nc) and a log; or a log alone, to which BKT is fitted (default: a bundled, simulated one)",
    )
    add_table_output(parser, "mastery.csv")
    add("--threshold", type=float, default=0.95, help="the mastery that counts as mastered (default: 0.95)")
    add("--allow-unseen", action="store_true", help="go on even if every skill is new to the fit")
    add("--quiet", action="store_true", help="show no progress and no summary")
    add_reading_options(parser)
    parser.epilog = "Beside mastery.csv go mastery-skills.csv, with each skill's health, and the heat map mastery.svg."


def _declare_policies(parser: ArgumentParser) -> None:
    add_saved_fit(parser)
    add_results_options(parser, seeded=False)
    rules = OptionGroup(parser, "rules", "the rules")
    rules.value("--streaks", type=int, nargs="*", metavar="N", help="stop at N right in a row (default: 2 3 4 5)")
    rules.value("--thresholds", type=float, nargs="*", metavar="P", help="stop at mastery P (default: 0.9 0.95 0.99)")
    rules.value("--max-attempts", type=int, help="a student counts as never stopped after so many (default: 50)")
    rules.value("--templates", type=int, help="bkt-st: how many a random schedule draws from (default: 3)")
    rules.value("--draws", type=int, help="the most posterior draws to use (default: 200)")
    rules.switch("--raw", help="also take the skills that cannot support mastery")


def _declare_export(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_saved_fit(parser)
    add("--format", default="json", help="json (the default), or oatutor for that tutor's parameter file")
    add(
        "--out",
        type=option_values.output_file("parameters.json"),
        default="parameters.json",
        metavar="FILE",
        help="a .json file, a folder, or - (default: parameters.json)",
    )
    add("--raw", action="store_true", help="oatutor: also write the skills that cannot support mastery")


def _declare_compare(parser: ArgumentParser) -> None:
    add_data(parser)
    add_run_options(parser)
    add_reading_options(parser)
    add = parser.add_argument
    add(
        "--folds",
        type=option_values.path,
        metavar="N|FILE",
        help="a number (default: 5), or a CSV of student and fold",
    )
    add("--split", default="students", help="students (the default), or time to predict later answers from earlier")
    add("--held-out", type=float, metavar="SHARE", help="with --split time: the later answers' share (default: 0.3)")
    add("--kc-models", action="store_true", help="rank all the KC models of a DataShop export, by default under afm")
    add("--by", metavar="COLUMN", help="also score each group of students in this column, such as each school")
    add("--protocol", default="default", help="'paper' for Hawkins and Heffernan's filters, recipe and scoring")
    add("--export", action="store_true", help="also write folds.csv and held-out.csv, which name the students")
    add_model_options(parser)


def _declare_shifts(parser: ArgumentParser) -> None:
    add_data(parser)
    add_run_options(parser)
    add_reading_options(parser)
    add = parser.add_argument
    add("--method", default="nuts", help="nuts (the default), or map for point estimates")
    add("--forgetting", action="store_true", help="also fit the chance of losing a skill")
    add("--no-checks", dest="checks", action="store_false", help="skip the placebo, the other checks and the decay")
    add_sampler_settings(OptionGroup(parser, "settings", "the method's settings"))


def _declare_effect(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", type=option_values.path, metavar="DATA", help="the log, in one file or several")
    add("--by", required=True, metavar="COLUMN", help="the column of arms")
    add("--on", default="learn", metavar="RATE", help="initial, learn (the default), forget, guess or slip")
    add("--control", metavar="ARM", help="the arm to compare the others with (default: the first in sorted order)")
    add("--forgetting", action="store_true", help="let students forget, as --on forget does too")
    add("--draws", type=int, default=SUPPRESS, help="the number of resamples of the students (default: 500)")
    add_results_options(parser)
    add_reading_options(parser)


def _declare_audit(parser: ArgumentParser) -> None:
    _add_sources(
        parser, "a log to train on (default: a bundled, simulated one); or saved fits, and a log to audit them on"
    )
    parser.add_argument("--test", type=option_values.path, metavar="FILE", help="a log of other students, to audit on")
    audit = OptionGroup(parser, "analysis", "the audit")
    audit.value("--held-out", type=float, metavar="SHARE", help="the share of students to audit on (default: 0.3)")
    audit.value("--threshold", type=float, help="the fall in P(correct) that counts as a failure (default: 0.001)")
    add_run_options(parser)
    add_reading_options(parser)
    add_model_options(parser, "bkt, bkt-st, dkvmn, dtkt, dkvmn-monotone, and a dkvmn that is told of templates")


def _declare_report(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_sources(parser, ".nc files, a folder of them (default: results), or a log")
    add(
        "--out",
        type=option_values.path,
        metavar="DIR",
        help="where to write (default: beside saved results, or else results)",
    )


def _declare_download(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="assist2009, statics2011, synthetic5 or assist2009-templates")
    add(
        "--out",
        dest="folder",
        type=option_values.path,
        metavar="DIR",
        help="where to keep it (default: your cache folder)",
    )
    add("--mirror", default=SUPPRESS, metavar="URL", help="another address with the same paths beneath it")


def _declare_simulate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_table_output(parser, "simulated.csv")
    add(
        "--truth",
        type=option_values.output_file("truth.csv"),
        metavar="FILE",
        help="also write the true parameters here",
    )
    add("--seed", type=int, default=0, help="the same seed gives the same log (default: 0)")
    add("--skills", type=int, help="the number of skills (default: 6)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--like", type=option_values.path, metavar="FIT", help="take skills and parameters from a saved fit"
    )
    source.add_argument(
        "--set",
        dest="fixed",
        action="append",
        type=option_values.named_numbers("guess[same]=0.4"),
        default=[],
        metavar="NAME=P",
        help="give every skill this value, such as 'guess[same]=0.4' (default: near the BKT-ST paper's)",
    )
    design = OptionGroup(parser, "design", "the skill-builders")
    design.value("--students", type=int, help="the number of students (default: 250)")
    design.value("--templates", type=int, help="templates in each skill; 0 for none (default: 3)")
    design.value("--stop-after", type=int, help="stop after so many right in a row; 0 for never (default: 3)")
    design.value("--max-attempts", type=int, help="stop after so many attempts in any case (default: 20)")
    design.value("--ability", type=float, metavar="SD", help="the sd of students' abilities, in logits (default: 0)")
    design.repeated(
        "--effect",
        dest="arms",
        type=option_values.named_numbers("learn=0.1"),
        metavar="RATE=CHANGE",
        help="deal the students into two arms, and change this rate in the treated one; repeat for several",
    )
    design.value("--breaks", type=float, metavar="P", help="the chance of a day's break after an attempt (default: 0)")
    design.value("--break-forget", type=float, metavar="P", help="the chance of forgetting over one (default: 0.3)")
    design.repeated(
        "--assignment",
        type=option_values.named_numbers("error=1"),
        metavar="CAUSE=LOG_ODDS",
        help="make a repeated template likelier with error, ability or break; repeat for several",
    )


def _add_sources(parser: ArgumentParser, explanation: str) -> None:
    """For the commands that take saved results, a log, or both."""
    parser.add_argument("sources", nargs="*", type=option_values.path, metavar="SOURCE", help=explanation)
