"""The project's jobs. Each installs what it needs, at the versions in constraints.txt."""

import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

nox.needs_version = ">=2025.2"
nox.options.sessions = ["lint", "typecheck", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True

ROOT = Path(__file__).resolve().parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
FIRST_RELEASE = "6bd54e6"
ON_TWO_CORES = ["--numprocesses=2", "--dist=worksteal"]


def install(session: nox.Session, *requirements: str, groups: tuple[str, ...] = ()) -> None:
    tools = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--constraint", "constraints.txt", *requirements, *tools)


def install_afresh(session: nox.Session, source: str) -> None:
    """Install knowtrace from `source`, even where the reused environment has that version already."""
    install(session, source)
    session.install("--force-reinstall", "--no-deps", source)


def build_wheel(session: nox.Session, folder: Path) -> str:
    # setuptools would pack whatever an earlier build left behind.
    shutil.rmtree(ROOT / "build", ignore_errors=True)
    install(session, "build")
    session.run("python", "-m", "build", "--wheel", "--outdir", folder, silent=True)
    return str(next(folder.glob("*.whl")))


def run_here(session: nox.Session, *command: str | Path) -> None:
    """Run a command with the user's arguments, whose paths are relative to where the user stands."""
    install(session, "--editable", ".")
    session.chdir(session.invoked_from)
    session.run(*command, *session.posargs)


def run_script(session: nox.Session, name: str, *arguments: str) -> None:
    run_here(session, "python", ROOT / "benchmarks" / name, *arguments)


def peer_with(session: nox.Session, name: str, *requirements: str) -> str:
    """Install into the environment of a tool that we compare with, and return its interpreter."""
    python = session.cache_dir.resolve() / name / "bin" / "python"
    if not python.exists():
        session.run("python", "-m", "venv", python.parents[1])
    session.run(python, "-m", "pip", "install", "--quiet", *requirements, external=True)
    return shlex.quote(str(python))


def pybkt(session: nox.Session) -> str:
    peer_with(session, "pybkt", "numpy", "pandas", "requests", "scikit-learn==1.7.2", "setuptools", "wheel")
    # A plain install gives the pure-Python build, which is a hundred times slower.
    return peer_with(session, "pybkt", "--no-build-isolation", "--no-binary", "pyBKT", "pyBKT==1.4.3")


def pykt(session: nox.Session) -> str:
    return peer_with(session, "pykt", "torch==2.13.0", "pykt-toolkit==0.0.38")


def stanbkt(session: nox.Session) -> str:
    """CmdStan and its compiler come from conda-forge, and work only in an activated environment."""
    if not (conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)):
        session.error("StanBKT needs micromamba, mamba or conda. Install one, or name the other parts with --only.")
    prefix = session.cache_dir.resolve() / "stanbkt"
    if not (prefix / "bin" / "python").exists():
        packages = ("--override-channels", "--channel=conda-forge", "python=3.12", "pip", "cmdstan=2.39")
        session.run(conda, "create", "--yes", "--quiet", f"--prefix={prefix}", *packages, external=True)
    peer_with(session, "stanbkt", "stanbkt==0.1.2", "cmdstanpy==1.3.0")
    streamed = ["--no-capture-output"] * (Path(conda).name == "conda")
    return shlex.join([conda, "run", *streamed, "--prefix", str(prefix), "python"])


@nox.session
def fit(session: nox.Session) -> None:
    """Fit a log and write a report. Arguments after -- go to `knowtrace fit`."""
    run_here(session, "knowtrace", "fit")


@nox.session
def report(session: nox.Session) -> None:
    """Rebuild the report from saved results. Arguments after -- go to `knowtrace report`."""
    run_here(session, "knowtrace", "report")


@nox.session
def knowtrace(session: nox.Session) -> None:
    """Run any other command, such as `nox -s knowtrace -- inspect answers.csv`."""
    run_here(session, "knowtrace")


@nox.session
def example(session: nox.Session) -> None:
    """Simulate the bundled log again."""
    run_script(session, "make_example.py")


@nox.session
def picture(session: nox.Session) -> None:
    """Renew the README's picture from results/report.html, which `nox -s fit` writes. It needs chromium."""
    report = ROOT / "results" / "report.html"
    options = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1280,858"]
    session.run("chromium", *options, f"--screenshot={ROOT}/docs/first-screen.png", report.as_uri(), external=True)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Those on real logs run where KNOWTRACE_DATA names their folder."""
    install(session, "--editable", ".", groups=("tests",))
    session.run("pytest", *(session.posargs or ON_TWO_CORES))


@nox.session(python="3.11", venv_backend="uv", reuse_venv=False)
def lowest(session: nox.Session) -> None:
    """Run the tests on the lowest version of each dependency that pyproject.toml allows."""
    floors = [*PROJECT["project"]["dependencies"], *PROJECT["project"]["optional-dependencies"]["dask"]]
    session.install("--resolution=lowest-direct", *floors)
    session.install("--editable", ".", *nox.project.dependency_groups(PROJECT, "tests"))
    session.run("pytest", *(session.posargs or ON_TWO_CORES))


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and formatting with ruff."""
    install(session, groups=("lint",))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def typecheck(session: nox.Session) -> None:
    """Run strict mypy on the installed wheel, where the four folders have their real names."""
    with TemporaryDirectory() as scratch:
        install_afresh(session, build_wheel(session, Path(scratch)))
        install(session, groups=("typecheck",))
        with session.chdir(scratch):
            cache = f"--cache-dir={ROOT / '.mypy_cache'}"
            session.run("mypy", "--strict", f"--config-file={ROOT / 'pyproject.toml'}", cache, "-p", "knowtrace")


@nox.session
def package(session: nox.Session) -> None:
    """Run `knowtrace fit` outside the checkout, installed from a wheel and then from the last commit."""
    with TemporaryDirectory() as scratch:
        for name, source in {"wheel": build_wheel(session, Path(scratch)), "git": f"git+{ROOT.as_uri()}"}.items():
            install_afresh(session, source)
            with session.chdir(scratch):
                session.run("knowtrace", "fit", "--out", name, *session.posargs)
                if "<svg" not in Path(name, "report.html").read_text(encoding="utf-8"):
                    session.error(f"The report from the {name} install has no figure.")


@nox.session
def bench(session: nox.Session) -> None:
    """Race the peers, and time whole commands. Arguments: [LOG ...] [--only PART ...]."""
    peers = [
        peer for peer in (pybkt, stanbkt, pykt) if "--only" not in session.posargs or peer.__name__ in session.posargs
    ]
    install(session, "--editable", ".[dask]")
    run_script(session, "bench.py", *(f"--{peer.__name__}={peer(session)}" for peer in peers))


@nox.session(name="bench-release")
def bench_release(session: nox.Session) -> None:
    """Time whole commands against the first release. Arguments: see benchmarks/against_release.py."""
    constraint = f"--constraint={ROOT / 'constraints.txt'}"
    release = peer_with(session, "release", constraint, f"git+{ROOT.as_uri()}@{FIRST_RELEASE}")
    run_script(session, "against_release.py", release)


@nox.session
def sweep(session: nox.Session) -> None:
    """Time every feature on logs of many sizes and shapes. Arguments: see benchmarks/sweep.py."""
    run_script(session, "sweep.py")


@nox.session(name="bench-compare")
def bench_compare(session: nox.Session) -> None:
    """Time five-fold comparison against pyBKT's crossvalidate. Arguments: [LOG], with templates."""
    run_script(session, "compare_against_pybkt.py", pybkt(session))


@nox.session(name="bench-variants")
def bench_variants(session: nox.Session) -> None:
    """Time pyBKT's variants against ours, and check that predictions agree. Arguments: [LOG [ROUNDS]]."""
    run_script(session, "variants_against_pybkt.py", pybkt(session))


@nox.session(name="bench-live")
def bench_live(session: nox.Session) -> None:
    """Time the live tracker's updates, and the passing of a student's state."""
    run_script(session, "live_updates.py")


@nox.session
def decisions(session: nox.Session) -> None:
    """Check the statuses of students, and compare stop rules. Arguments: [LOG ...], or none for simulated truth."""
    run_script(session, "decisions.py")


@nox.session
def withheld(session: nox.Session) -> None:
    """Count the mastery that is withheld. Arguments: [LOG ...], or none for logs of pure guessing."""
    run_script(session, "withheld_mastery.py")


@nox.session
def leaderboard(session: nox.Session) -> None:
    """Set every model side by side, as a Markdown table. Arguments: LOG..."""
    run_script(session, "leaderboard.py")


@nox.session
def accuracy(session: nox.Session) -> None:
    """Score the networks on train and test files. Arguments: see benchmarks/network_accuracy.py."""
    run_script(session, "network_accuracy.py")


@nox.session
def calibrate(session: nox.Session) -> None:
    """Check by simulation that posterior intervals cover at their nominal rate."""
    run_script(session, "calibration.py")


@nox.session(name="calibrate-shifts")
def calibrate_shifts(session: nox.Session) -> None:
    """Check the adjusted shift's intervals on logs with confounds."""
    run_script(session, "shift_coverage.py")


@nox.session(name="calibrate-effect")
def calibrate_effect(session: nox.Session) -> None:
    """Check the intervals of a difference between arms. Arguments: [LOG], whose students are split at random."""
    run_script(session, "effect_coverage.py")


@nox.session(name="calibrate-students")
def calibrate_students(session: nox.Session) -> None:
    """Check by simulation that the posteriors of students' shared effects are calibrated."""
    run_script(session, "student_calibration.py")


@nox.session(name="calibrate-networks")
def calibrate_networks(session: nox.Session) -> None:
    """Check by simulation how often a variational network's intervals hold the true prediction."""
    run_script(session, "network_coverage.py")


@nox.session(name="bench-time")
def bench_time(session: nox.Session) -> None:
    """Cross-validate bkt-irt with and without the times of answers. Arguments: LOG..."""
    run_script(session, "time_accuracy.py")


@nox.session
def paper(session: nox.Session) -> None:
    """Run the BKT-ST paper's protocol. Arguments: [LOG], with templates."""
    run_script(session, "paper_replication.py")


@nox.session(name="dtkt-paper")
def dtkt_paper(session: nox.Session) -> None:
    """Reproduce the DTKT paper's Table 2 and Figures 4 to 6. Arguments: FOLDER, of train and test files."""
    run_script(session, "dtkt_replication.py")


@nox.session(name="bench-audit")
def bench_audit(session: nox.Session) -> None:
    """Time an audit against a training epoch, and take its memory. Arguments: [TRAIN TEST]."""
    run_script(session, "audit_cost.py")
