"""Fits the register estimate's constants, and scores them on source files left out of the fit.

Exits 1 if the constants in gputool_core/resources/estimate/model.py are not the ones it finds.
"""

import sys

import numpy as np

from corpus import fitted_sets
from gputool_core.resources.estimate import model
from gputool_core.resources.estimate.terms import Terms
from problem import Problem
from scoring import samples, show

FOLDS = 5
TOLERANCE = 0.05  # The search stops at a slightly different point under another BLAS.


def left_out_estimates(kernels):
    sources = sorted({each.source for each in kernels})
    for fold in range(FOLDS):
        held = set(sources[fold::FOLDS])
        fitted = Problem([each for each in kernels if each.source not in held]).fit()
        unseen = [each for each in kernels if each.source in held]
        yield from zip(unseen, Problem(unseen).usages(*fitted).tolist(), strict=True)


def main():
    kernels = [sample for folder in fitted_sets() for sample in samples(folder)]
    print(f"On whole source files left out of the fit, in {FOLDS} folds:")
    pairs = list(left_out_estimates(kernels))
    for corpus in dict.fromkeys(each.corpus for each in kernels):
        show(corpus, [pair for pair in pairs if pair[0].corpus == corpus])
    show("all", pairs)

    problem = Problem(kernels)
    need, want, factors = problem.fit()
    print("\nWEIGHTS = {")
    for name, in_need, in_want in zip(Terms._fields, need, want, strict=True):
        print(f'    "{name}": ({in_need + 0}, {in_want + 0}),')  # Adding 0 mends a -0.0.
    print(f"}}\nRANGE = {factors}")

    shipped = *np.transpose([model.WEIGHTS[name] for name in Terms._fields]), model.RANGE
    if not np.allclose(np.hstack(shipped), np.hstack([need, want, factors]), atol=TOLERANCE):
        sys.exit("These are not the shipped constants.")
    predicted = [model.predict(each.profile)[:3] for each in kernels]
    if np.abs(problem.usages(*shipped) - predicted).mean() > 0.01:  # Sums round differently.
        sys.exit("Problem.usages no longer mirrors model.predict.")
    print("These are the shipped constants.")


if __name__ == "__main__":
    main()
