"""Fits the register estimate's constants, and scores them on source files left out of the fit.

Exits 1 if the constants in gputool_core/resources/estimate/model.py are not the ones it finds.
"""

import sys
from collections import Counter
from itertools import combinations

import numpy as np

from corpus import fitted_sets
from gputool_core.resources.estimate import model
from scoring import HEAVY, samples, show

START = (2, 1, 1.5, 1, 0.5, -10), (4, 1, 1, 1, 1.5, 3)
STEPS = (2, 1, 0.5, 0.25)  # In registers.
WRONG_BLOCKS_COST = 0.15  # As much as a count that is 15% out.
RANGE_WIDTH = 1.78  # Rounding outwards widens this to just under 1.9.
FOLDS = 5
COUNTS = range(256)


class Problem:
    """`model.predict` for many kernels at once."""

    def __init__(self, kernels):
        profiles = [each.profile for each in kernels]
        self.terms = np.array([[*each.need, *each.want] for each in profiles], float)
        self.limits = np.array([[each.fewest, each.most] for each in profiles]).T
        self.budgets = np.array([[each.budget(count) for count in COUNTS] for each in profiles])
        self.blocks = np.array([[each.blocks(count) for count in COUNTS] for each in kernels])
        self.widening = np.array([each.widening for each in profiles])
        self.truth = np.array([each.truth for each in kernels])
        self.rows = np.arange(len(kernels))
        # A file of near-identical template instances must not outvote the others.
        sizes = Counter(each.source for each in kernels)
        self.weights = np.array([sizes[each.source] ** -0.4 for each in kernels])
        self.weights *= np.where(self.truth > HEAVY, 2, 1)

    def predict(self, constants):
        parts, split = self.terms * constants, len(model.NEED)
        needed, wanted = (
            np.round(each.sum(axis=1)).astype(int) for each in np.hsplit(parts, [split])
        )
        return np.minimum(wanted, self.budgets[self.rows, needed.clip(0, 255)]).clip(*self.limits)

    def cost(self, constants):
        counts = self.predict(constants)
        wrong = self.blocks[self.rows, counts] != self.blocks[self.rows, self.truth]
        losses = np.abs(np.log(counts / self.truth)) + WRONG_BLOCKS_COST * wrong
        return round(float(np.average(losses, weights=self.weights)), 9)

    def fit(self):
        """A pattern search over one or two constants at a time; it uses no random numbers."""
        axes = np.eye(self.terms.shape[1])
        # A term moves against its part's constant, so that it tilts the fit without shifting it.
        split = len(model.NEED)
        for term in set(range(len(axes))) - {0, split}:
            column = self.terms[:, term]
            axes[term, term] = 1 / max(column.std(), 0.1)
            axes[term, 0 if term < split else split] = -column.mean() * axes[term, term]
        moves = [*axes, *(a + sign * b for a, b in combinations(axes, 2) for sign in (1, -1))]
        best = np.concatenate(START).astype(float)
        cost = self.cost(best)
        for step in STEPS * 2:
            while True:
                tries = [
                    np.round(best + sign * step * move, 2) for move in moves for sign in (1, -1)
                ]
                costs = [self.cost(each) for each in tries]
                if min(costs) >= cost:
                    break
                best, cost = tries[np.argmin(costs)], min(costs)
        return best, max(self.ranges(), key=lambda factors: self.coverage(best, factors))

    def ranges(self):
        return [(low / 100, round(low / 100 * RANGE_WIDTH, 2)) for low in range(65, 90)]

    def usages(self, constants, factors):
        counts = self.predict(constants)
        low = np.floor(counts * factors[0] / self.widening)
        high = np.ceil(counts * factors[1] * self.widening)
        return np.array([counts, low.clip(*self.limits), high.clip(*self.limits)], int).T

    def coverage(self, constants, factors):
        _, low, high = self.usages(constants, factors).T
        return np.average((low <= self.truth) & (self.truth <= high), weights=self.weights)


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
    constants, factors = problem.fit()
    need, want = (each.tolist() for each in np.split(constants, [len(model.NEED)]))
    found = model.NeedTerms(*need), model.WantTerms(*want), factors
    print("\nNEED = {}\nWANT = {}\nRANGE = {}".format(*found))
    if found != (model.NEED, model.WANT, model.RANGE):
        sys.exit("These are not the shipped constants.")
    shipped = [list(model.predict(each.profile)[:3]) for each in kernels]
    if shipped != problem.usages(constants, factors).tolist():
        sys.exit("Problem.predict no longer mirrors model.predict.")
    print("These are the shipped constants.")


if __name__ == "__main__":
    main()
