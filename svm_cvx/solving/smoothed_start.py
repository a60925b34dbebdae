"""A quick estimate of the hinge's solution, good enough to tell which terms are near the margin.

The hinge is rounded off over a band around the margin and minimised by Newton steps. The band
then narrows, and terms far from it are set aside, until it holds only a few terms per column.
Widths are in units of the margin. None of these numbers can change the optimum, only the time.
"""

import copy
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from svm_cvx.core.losses import HardMargin
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Targets, Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.newton.descent import Descent, thinned
from svm_cvx.solvers.transforms import in_units

NARROWING = 4.0  # a larger factor means fewer widths, but more steps at each

_WIDEST = 2.0  # from w = 0, every classifier's term is then at the edge of the band
_WARM_WIDTH = _WIDEST / NARROWING**2  # a start from a similar problem skips the first two
_NARROW = 0.05  # below this, a band that keeps most of its terms holds those on the margin
_NARROWEST = 1e-3  # and below this, one that keeps many does
_LEAST_NOISE = 1e-7  # of the targets' spread; with less, the fit is taken to be exact
_MOST = 0.7  # of the terms in the band before
_MANY = 0.4  # of the same

_STEPS = 25  # at one width
_NEAR_FULL = (0.3, 1.5)  # a step of such a length shows that the quadratic model fits
_FEW_CROSSINGS = 20  # at convergence, at most one term of the band in this many still crosses
_CROSSING = 0.25  # of the band's width, and so of the hinge's slope
_TRUST = 16.0  # widths by which one weight alone may move a margin in a step
_HESSIAN_TERMS = 1_000  # of the band are sampled for the Hessian, and
_HESSIAN_TERMS_PER_COLUMN = 100  # this many more for each column

_KEPT_PER_COLUMN = 3  # about d + 1 terms end on the margin, and the estimate is not exact
_KEPT_BESIDES = 100  # a solve on fewer is all overhead
_SAMPLE_SIZE = 20  # times the terms to keep, in the sample that the first steps use
_SAMPLE_BAND = 5  # times the same, down to which that sample narrows its band
_SPACINGS = (3, 16)  # a denser sample does not pay; a sparser one is only taken to fit in memory

_EASY = 3e3  # the total cost * squared row length, per column, at which a cold start is quick
_MOST_CONTINUATION = 1e5  # caps the factor on the penalty, and so the stages at six
_CONTINUATION_STEP = 8  # by which that factor falls at each stage
_HARD_COST = 1e3  # over the squared row length, finds much the same terms as an infinite cost
_WORTH_COPYING = 3  # terms are set aside once at most one in this many is near the band

_SWING = 2.0  # times its last move, by which a term may yet move in either direction


@dataclass(frozen=True)
class SmoothedHinge:
    """The hinge, made quadratic where the margin is within `width` / 2 of its target."""

    width: float

    def values(self, margins: Array, targets: Targets) -> Array:
        slopes = SmoothedHinge.slopes(self, margins, targets)
        return np.asarray(slopes * (margins - targets + self.width / 2 * (-1 - slopes)))

    def slopes(self, margins: Array, targets: Targets) -> Array:
        slopes: Array = margins - (targets + self.width / 2)
        slopes *= 1 / self.width
        return slopes.clip(-1.0, 0.0, out=slopes)

    def curvatures(self, margins: Array, targets: Targets) -> Array:
        return np.asarray((np.abs(margins - targets) <= self.width / 2) * (1 / self.width))


class Narrowing(SmoothedHinge):
    """The narrower parabola, continued over the terms of the wider band that came before it."""

    def slopes(self, margins: Array, targets: Targets) -> Array:
        on_parabola = (margins - targets) / self.width - 1 / 2
        on_hinge = -1.0 * (margins < targets)
        return np.asarray(np.where(self._was_in_band(margins, targets), on_parabola, on_hinge))

    def curvatures(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(self._was_in_band(margins, targets) * (1 / self.width))

    def _was_in_band(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(np.abs(margins - targets) <= self.width * NARROWING / 2)


@dataclass(frozen=True, kw_only=True)
class SmoothedStart:
    """z = (w, b) for the centred rows, and the width of the band that it was found with."""

    z: Array
    width: float
    beta: Array = field(default_factory=partial(np.zeros, 0))


def terms_to_keep(d: int) -> int:
    """Say how many terms the first collapse keeps."""
    return _KEPT_PER_COLUMN * d + _KEPT_BESIDES


def smoothed_start(
    program: Program, settings: Settings, *, widest: float = _WIDEST
) -> SmoothedStart:
    """Narrow the band to `widest`, and until it holds few terms or narrowing no longer helps."""
    unit = program.model.unit
    restated = in_units(program, unit)
    found = _in_margin_units(restated.program, restated.settings_from(settings), widest)
    return SmoothedStart(z=unit * found.z, width=unit * found.width)


def _in_margin_units(program: Program, settings: Settings, widest: float) -> SmoothedStart:
    terms = _with_finite_costs(program)
    if settings.start:
        descent = Descent(program, terms, settings.start.point(terms.centre))
        width = _WARM_WIDTH
    else:
        descent, width = _first_steps(program, terms, settings)

    last_result = None
    before_setting_aside: Descent | None = None
    previous_band = np.inf
    while True:
        band, converged = _converge(descent, width, settings)
        widened = before_setting_aside and with_swung_terms(before_setting_aside, descent, width)
        if widened:
            descent = widened
            _narrow(descent, NARROWING * width, settings)
            band, converged = _converge(descent, width, settings)
        if before_setting_aside and has_left_its_terms(descent, width):
            descent = before_setting_aside
            band, converged = _converge(descent, width, settings)
        if last_result and not converged:  # a wider band that is right beats a narrow one
            return last_result
        holds_few = band <= terms_to_keep(terms.d) and width <= widest
        is_stuck = _stopped_shrinking(band, previous_band, width)
        is_stuck = is_stuck and not _may_hide_noise(program, band, width)
        if holds_few or is_stuck or settings.expired:
            return SmoothedStart(z=descent.z, width=width)

        last_result = SmoothedStart(z=descent.z, width=2 * width)
        before_setting_aside = None
        if 0 < 2 * band <= min(terms.rows.working_rows, descent.terms.n // _WORTH_COPYING):
            before_setting_aside = descent
            near = descent.terms.map(partial(is_within, width), descent.margins, read_X=False)
            descent = set_aside(descent, near)
        width = _narrow(descent, width, settings)
        previous_band = band


def _with_finite_costs(program: Program) -> Terms:
    terms = program.terms
    if not isinstance(program.loss, HardMargin):
        return terms
    cost = _HARD_COST / (float(terms.column_scale @ terms.column_scale) or 1.0)
    return terms.with_costs(lambda block: cost * (block.costs > 0))


def _may_hide_noise(program: Program, band: int, width: float) -> bool:
    """Say whether a regression fits so well that its band must narrow further to lose any rows."""
    holds_most_rows = 2 * band > program.rows.n
    return not program.model.targets_are_one and holds_most_rows and width > _LEAST_NOISE


def _stopped_shrinking(band: int, previous_band: float, width: float) -> bool:
    if width < _NARROWEST:
        return band > _MANY * previous_band
    return width < _NARROW and band > _MOST * previous_band


def _first_steps(program: Program, terms: Terms, settings: Settings) -> tuple[Descent, float]:
    """Take the first steps, which need not be precise, on a sample if the terms are many."""
    keep = terms_to_keep(terms.d)
    densest, sparsest = _SPACINGS
    fits_in_memory = terms.n // (1 + terms.rows.working_rows // 2)
    spacing = min(terms.n // (_SAMPLE_SIZE * keep), max(sparsest, fits_in_memory))
    if spacing < densest:
        return _by_continuation(program, terms, settings), _WIDEST

    descent, width = _first_steps(program, thinned(terms, spacing), settings)
    while True:
        band, _ = _converge(descent, width, settings)
        if band <= _SAMPLE_BAND * keep or width <= _NARROW or settings.expired:
            return Descent(program, terms, descent.z), width
        width = _narrow(descent, width, settings)


def _by_continuation(program: Program, terms: Terms, settings: Settings) -> Descent:
    """At a large C, Newton's steps from zero are tiny. So approach it from smaller ones."""
    descent = Descent(program, terms, np.zeros(terms.d + 1))
    total_cost = terms.total(lambda block: block.costs.sum(), read_X=False)
    factor = min(total_cost * program.row_length**2 / (_EASY * terms.d), _MOST_CONTINUATION)
    while factor > 2:
        descent.set_continuation(factor)
        _converge(descent, _WIDEST, settings)
        factor /= _CONTINUATION_STEP
    descent.set_continuation(1.0)
    return descent


def _narrow(descent: Descent, width: float, settings: Settings) -> float:
    """Narrow the band, and draw its terms in with it.

    Otherwise terms that belong on the margin drop out, and Newton finds them again one at a time.
    """
    loss = Narrowing(width / NARROWING)
    before = copy.copy(descent)
    descent.step(loss, *descent.derivatives(loss), settings, search=False)
    # Where only a few far rows hold a regression in some direction, this step can fly off along it.
    if not descent.program.model.targets_are_one and _rises(
        before, descent, SmoothedHinge(loss.width)
    ):
        descent.z = before.z
        descent.margins = before.margins
    return loss.width


def _rises(before: Descent, after: Descent, loss: SmoothedHinge) -> bool:
    linear_change = after.linear_term @ (after.z - before.z)
    return bool(after.objective(loss) - linear_change > before.objective(loss))


def _converge(descent: Descent, width: float, settings: Settings) -> tuple[int, bool]:
    """Step until a full step would carry hardly any term across a good part of the band.

    Returns how many terms the band then holds, and whether that point was reached.
    """
    loss = SmoothedHinge(width)
    sample_size = _HESSIAN_TERMS_PER_COLUMN * descent.terms.d + _HESSIAN_TERMS
    band = count_within(descent, width / 2)
    for _ in range(_STEPS):
        if settings.expired:
            break
        descent.stride = max(1, band // sample_size)
        before = descent.margins
        gradient, hessian = descent.derivatives(loss)
        was_damped = hessian is not None and _damp(descent.program, gradient, hessian, width)
        length, change = descent.step(loss, gradient, hessian, settings)
        counting = partial(_crossings_and_band, loss)
        vectors = (before, change, descent.margins)
        crossings, band = descent.terms.total(counting, *vectors, read_X=False).tolist()

        was_newtons_own = _NEAR_FULL[0] < length < _NEAR_FULL[1] and not was_damped
        if not length or (was_newtons_own and crossings <= band / _FEW_CROSSINGS):
            return band, True
    return band, False


def _damp(program: Program, gradient: Array, hessian: Array, width: float) -> bool:
    """Add curvature so that no weight alone moves a margin very far. Says whether that mattered.

    A rare feature with no term in the band has almost no curvature, and would cut every step short.
    """
    if not program.ridge_only:
        return False
    maxima = program.rows.sampled_maxima
    maxima = np.append(np.where(maxima, maxima, maxima.mean()), 1.0)
    damping = np.abs(gradient) * maxima / (_TRUST * width)
    mattered = bool((damping > hessian.diagonal()).any())
    hessian.flat[:: len(maxima) + 1] += damping
    return mattered


def _crossings_and_band(
    loss: SmoothedHinge, block: Block, before: Array, change: Array, after: Array
) -> Array:
    """Count the terms that a full step would have carried far, and those now in the band."""
    far = np.flatnonzero(np.abs(change) > _CROSSING * loss.width)
    targets = arrays.pick(block.targets, far)
    shift = loss.slopes(before[far] + change[far], targets) - loss.slopes(before[far], targets)
    crossings = np.count_nonzero(np.abs(shift) > _CROSSING)
    return np.array([crossings, np.count_nonzero(is_within(loss.width / 2, block, after))])


def count_within(descent: Descent, radius: float) -> int:
    def count(block: Block, margins: Array) -> int:
        return int(np.count_nonzero(is_within(radius, block, margins)))

    return int(descent.terms.total(count, descent.margins, read_X=False))


def is_within(radius: float, block: Block, margins: Array) -> Array:
    return np.asarray((np.abs(block.distances(margins)) <= radius) & (block.costs > 0))


def set_aside(descent: Descent, near: RowVector) -> Descent:
    """Go on with the terms near the margin; those well inside it become a linear term."""

    def linear_term(block: Block, margins: Array, near: Array) -> Array:
        return block.combine(block.costs * ((margins < block.targets) & ~near))

    terms = descent.terms
    narrowed = Descent(descent.program, terms.select(near), descent.z)
    narrowed.linear_term = descent.linear_term + terms.total(linear_term, descent.margins, near)
    return narrowed


def has_left_its_terms(descent: Descent, width: float) -> bool:
    """Say whether most terms that were near the margin no longer are, so others were needed."""
    return 2 * count_within(descent, NARROWING * width) < descent.terms.n


def with_swung_terms(before: Descent, after: Descent, width: float) -> Descent | None:
    """Set terms aside anew, if the steps since have swung some far across their kink.

    In regression a row far from the others pulls on the fit from either side. Once it is set aside,
    nothing stops the fit from running past it. Returns None if that did not happen.
    """
    if before.program.model.targets_are_one:
        return None
    radius = NARROWING * width
    step = after.z - before.z

    def may_matter(block: Block, margins: Array) -> tuple[Array, bool]:
        distances = np.abs(block.distances(margins))
        moves = np.abs(block.margins(step[:-1], step[-1]))
        counts = block.costs > 0
        swung = counts & (distances > radius) & (moves > distances + radius)
        return counts & (distances <= np.maximum(radius, _SWING * moves)), bool(swung.any())

    near, have_swung = before.terms.map_blocks(may_matter, before.margins)
    return set_aside(before, near) if any(have_swung) else None
