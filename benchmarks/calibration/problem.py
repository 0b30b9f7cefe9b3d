"""`model.predict` for many kernels at once, and the search for its weights."""

from collections import Counter

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from gputool_core.resources.estimate.model import FEWEST, USUAL_SPREAD
from gputool_core.resources.estimate.terms import Terms

COUNTS = range(256)
START = Terms(*[0.0] * len(Terms._fields))._replace(
    constant=4, held=1, float_routine=8, wide_routine=13, double_division=19, long_division=13
)
NEED_NOISE, WANT_NOISE = 0.05, 0.08  # Logistic scales of the log of each.
OUTLIER_CHANCE = 0.002
PULL_TO_START = 0.01
WANT_SLACK = 0.03
RANGE_WIDTH = 1.84
WIDEST_MEDIAN = 1.85  # After rounding and widening. It leaves other code some room below 1.9.
NEAR_BUDGET = 2  # A count this close below its budget may have wanted more.


class Problem:
    def __init__(self, kernels):
        profiles = [each.profile for each in kernels]
        self.terms = np.array([peak for each in profiles for peak in each.peaks], float)
        self.owners = np.repeat(range(len(kernels)), [len(each.peaks) for each in profiles])
        self.rows = np.arange(len(kernels))
        self.first_peaks = np.searchsorted(self.owners, self.rows)
        self.fewest, self.most = np.array([[each.fewest, each.most] for each in profiles]).T
        self.budgets = np.array([[each.budget(count) for count in COUNTS] for each in profiles])
        self.spread = np.array([each.spread for each in profiles])
        self.unmodelled = np.array([each.unmodelled for each in profiles])
        self.avoidable = np.array([each.avoidable for each in profiles])
        self.is_unrolled = np.array([each.is_unrolled for each in profiles])
        self.truth = np.array([each.truth for each in kernels])
        # A file of near-identical template instances must not outvote the others.
        sizes = Counter(each.source for each in kernels)
        self.votes = np.array([sizes[each.source] ** -0.4 for each in kernels])

    def highest(self, weights):
        """Each kernel's greatest weighted sum, and the terms of the peak that has it."""
        sums = self.terms @ weights
        highest = np.maximum.reduceat(sums, self.first_peaks)
        places = np.where(sums == highest[self.owners], range(len(sums)), 0)
        return np.maximum(highest, 1), self.terms[np.maximum.reduceat(places, self.first_peaks)]

    def usages(self, need, want, factors):
        """A row of (registers, low, high) for each kernel."""
        needed, wanted = self.highest(need)[0], self.highest(want)[0]
        budgets = self.budgets[self.rows, np.ceil(needed).astype(int).clip(0, 255)]
        likely = np.minimum(wanted, budgets).round().clip(self.fewest, self.most)
        widening = np.sqrt(
            np.maximum(self.spread, wanted / likely).clip(USUAL_SPREAD) / USUAL_SPREAD
        )
        high = np.maximum(likely * factors[1] * widening, likely + self.unmodelled * factors[1])
        rolled = np.where(self.is_unrolled, needed, np.inf)
        low = np.min([likely / widening, likely - self.avoidable, rolled], axis=0)
        return np.round([likely, low * factors[0], high]).clip(self.fewest, self.most).astype(int).T

    def merit(self, *constants):
        """How often the range holds the truth. None may win by rounding to a wider one."""
        _, low, high = self.usages(*constants).T
        coverage = np.average((low <= self.truth) & (self.truth <= high), weights=self.votes)
        return np.median(high / low) <= WIDEST_MEDIAN, coverage

    def fit(self):
        """Return the weights of need and want, and the range. A count only bounds each of them."""
        truth, budgets = self.truth, self.budgets[self.rows, self.truth]
        step_below = np.where(self.budgets < budgets[:, None], self.budgets, 0).max(axis=1)
        # A count says nothing of need if the kernel set its own budget, or calls through the ABI.
        telling = (self.budgets[:, 0] < self.most) & (self.fewest == FEWEST)
        most_needed = np.where(telling & (truth < self.most), truth, np.inf)
        need = self.likeliest(step_below * telling + 0.5, most_needed + 0.5, NEED_NOISE)

        least_wanted = np.where(truth > self.fewest, truth * (1 - WANT_SLACK), 1)
        most_wanted = np.where(truth < budgets - NEAR_BUDGET, truth * (1 + WANT_SLACK), np.inf)
        want = self.likeliest(least_wanted - 0.5, most_wanted + 0.5, WANT_NOISE)

        ranges = [(low / 100, round(low / 100 * RANGE_WIDTH, 2)) for low in range(65, 90)]
        return need, want, max(ranges, key=lambda factors: self.merit(need, want, factors))

    def likeliest(self, low, high, noise):
        """The weights under which each kernel's figure most likely lies within its bounds."""
        votes = self.votes / self.votes.mean()
        units = 1 / np.maximum(np.sqrt((self.terms**2).mean(axis=0)) / 2, 1)

        def cost(change):
            value, terms = self.highest(START + change * units)
            below_high, below_low = (expit(np.log(each / value) / noise) for each in (high, low))
            chance = below_high - below_low + OUTLIER_CHANCE
            slope = (below_high * (1 - below_high) - below_low * (1 - below_low)) / noise / value
            return (
                PULL_TO_START * change @ change - votes @ np.log(chance),
                2 * PULL_TO_START * change + (votes * slope / chance) @ terms * units,
            )

        options = {"maxiter": 500, "maxcor": 30, "ftol": 1e-12}
        found = minimize(cost, np.zeros(len(START)), jac=True, method="L-BFGS-B", options=options)
        return np.round(START + found.x * units, 2)
