"""Whether `bkt-irt` predicts held-out students better with the times of their answers, in five folds of each log."""

import argparse

import knowtrace as kt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+")
    for path in parser.parse_args().logs:
        models = {"without time": kt.BKTIRT(time=False), "with time": kt.BKTIRT(time=True)}
        comparison = kt.compare(kt.read_log(path), models, method="map")
        print(path, comparison.table.round(4).to_string(), comparison.differences.round(4).to_string(), sep="\n")


if __name__ == "__main__":
    main()
