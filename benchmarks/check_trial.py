"""How far "checked" can be trusted: python benchmarks/check_trial.py [--count N].

Each seed gives a badly scaled problem. One of its forms is declared and left unchanged, so that
the real certificate can judge the w and b of every answer.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from resumable import parser_for, run_cases

import svm_cvx

SOLVERS = ("clarabel", "piqp", "ecos", "highs", "scs", "osqp")
WRONG = 1e-5  # an objective this far above the optimum

_SECONDS = 1.0  # for each solver; those that finish need a few milliseconds
_SHAPES = ((20, 2), (60, 5), (100, 10), (15, 40))


def main() -> None:
    """Run the seeds that the CSV file lacks, and print each solver's counts."""
    parser = parser_for(__doc__, "check-trial")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    table = run_cases(run_case, seeds, arguments.output, arguments.jobs)
    print(summary(table).to_string())
    print(f"{len(table):,} declarations; {(~table['judged']).sum()} have no certified optimum.")


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """Count each solver's two claims, and the wrong answers among them."""
    counts = {}
    for solver in SOLVERS:
        optimal = table[f"{solver} says"] == "optimal"
        checked = table[f"{solver} status"] == "checked"
        excess = table[f"{solver} excess"]
        counts[solver] = {
            "optimal": optimal.sum(),
            "optimal but wrong": (optimal & (excess > WRONG)).sum(),
            "checked": checked.sum(),
            "checked but wrong": (checked & (excess > WRONG)).sum(),
            "right but not checked": (~checked & (excess <= WRONG)).sum(),
        }
    by_solver = pd.DataFrame(counts).T
    by_solver.loc["all"] = by_solver.sum()
    return by_solver


def make_problem(seed: int) -> tuple[svm_cvx.SVCProblem, str]:
    """Return a problem with a poor C and poor units or offsets, and the form to declare."""
    rng = np.random.default_rng(seed)
    n, d = _SHAPES[rng.integers(len(_SHAPES))]
    y = np.resize([-1.0, 1.0], n)
    X = rng.normal(size=(n, d)) + rng.choice([0.5, 2.0]) / np.sqrt(d) * y[:, None]
    X += (rng.random() < 0.3) * 10 ** rng.uniform(0, 6, d)
    X *= 10 ** rng.uniform(-6, 6, rng.choice([1, d]))
    problem = svm_cvx.SVCProblem(X, y, 10 ** rng.uniform(-6, 6))
    return problem, ("primal", "hinge", "dual")[seed % 3]


def run_case(seed: int) -> dict[str, Any]:
    """Return what each solver said, its status, and how far its answer is above the optimum."""
    problem, form = make_problem(seed)
    with warnings.catch_warnings(action="ignore"):
        optimum = svm_cvx.solve(problem)
        declaration = svm_cvx.declare(problem, form)
        comparison = svm_cvx.compare(declaration, solvers=SOLVERS, time_limit=_SECONDS)
    row: dict[str, Any] = {"form": form, "judged": optimum.certificate.holds}
    for tried in comparison.table.itertuples():
        excess = np.nan
        if answer := comparison.solutions.get((form, tried.solver)):
            proof = svm_cvx.certify(problem, w=answer.w, b=answer.b, alpha=optimum.alpha)
            # The optimum is at most our own objective, so this never overstates the excess.
            excess = 1 - optimum.objective / proof.primal_objective
        row[f"{tried.solver} says"] = tried.solver_status
        row[f"{tried.solver} status"] = tried.status
        row[f"{tried.solver} excess"] = excess
    return row


if __name__ == "__main__":
    main()
