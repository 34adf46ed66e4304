"""python faults.py FAULT ID...: inject one fault, and print the statuses of those claims."""

import json
import sys
from pathlib import Path

import workbench as wb
from workbench.proofs import claim_runner as papers
from workbench.proofs.claims import run_check

ROOT = Path(__file__).parents[2] / "papers"


def corrupt_kernel():
    from workbench.spaces.derivation import Derivation

    original = Derivation.compute_kernel
    Derivation.compute_kernel = lambda self: original(self) + (wb.s * wb.t) ** 4 / 10**20


def corrupt_solver():
    from workbench.solvers.dense.solver import DenseSolver
    from workbench.solvers.state_space.solver import MarkovSolver

    for solver_class in DenseSolver, MarkovSolver:
        solver_class.compute_posterior = (
            lambda self, alpha, original=solver_class.compute_posterior: original(self, 5 * alpha)
        )


def corrupt_adjoint():
    """The plain transpose, whatever the inner products are."""
    from workbench.spaces import adjoints

    original = adjoints._derive_matrix_adjoint
    adjoints._derive_matrix_adjoint = lambda action, source, target: original(
        action, wb.Vectors(source.size), wb.Vectors(target.size)
    )


def corrupt_formula():
    """Ordinary least squares in place of generalised, in both papers."""
    notation = papers.load_claim_module(ROOT / "huang_lu_2001" / "notation.py")
    notation.gls = lambda X, M: (X.T * X) ** -1 * X.T
    smoother = papers.load_claim_module(ROOT / "wahba_2016" / "notation.py").Smoother
    smoother.d = lambda self, y: notation.gls(self.T, self.M) * y


if __name__ == "__main__":
    fault, *ids = sys.argv[1:]
    injectors = {
        "kernel": corrupt_kernel,
        "solver": corrupt_solver,
        "adjoint": corrupt_adjoint,
        "formula": corrupt_formula,
    }
    injectors[fault]()
    checks = [
        check for file in papers.find_claim_files([ROOT]) for check in papers.load_checks(file)
    ]
    print(json.dumps({c.claim.id: run_check(c).status for c in checks if c.claim.id in ids}))
