"""Describes where a tensor's values came from as blocks with strides, and those by formulas that hold at any size."""

import itertools
from fractions import Fraction
from functools import cache

import numpy as np

_FACTORS = [Fraction(it) for it in ("1", "2", "1/2", "3", "1/3", "4", "1/4", "2/3", "3/4")]
_MOST_BLOCKS = 300


def blocks_of(targets, sources):
    """Takes the places of the same values in two tensors. Returns None if they follow no short pattern.

    A block is its first place in both, and for each axis the length and the step in both, innermost first.
    """
    places = np.stack([targets, sources], 1)
    # A block may seem to run on into the next, so they are also sought from the end, and within one period.
    forwards, backwards = _in_turn(places), _in_turn(-places[::-1])
    if backwards:
        backwards = sorted((_first_place(last, axes), axes) for last, axes in backwards)
    found = [_with_repeats_joined(blocks) for blocks in (forwards, backwards) if blocks]
    if min(map(len, found), default=2) > 1 and (periodic := _by_period(places)):
        found.insert(0, periodic)
    return min(found, key=len, default=None)


def _by_period(places):
    for period in (size for size in range(1, len(places) // 2 + 1) if len(places) % size == 0):
        step = places[period] - places[0]
        if (places[period:] - places[:-period] == step).all() and (blocks := _in_turn(places[:period])):
            return [(start, (*axes, (len(places) // period, *step.tolist()))) for start, axes in blocks]
    return None


def _in_turn(places):
    blocks = []
    while len(places) and len(blocks) < _MOST_BLOCKS:
        axes, size = _axes(places)
        blocks.append((tuple(places[0].tolist()), axes))
        places = places[size:]
    return None if len(places) else blocks


def _first_place(negated_last, axes):
    return tuple(-negated_last[side] - sum((axis[0] - 1) * axis[side + 1] for axis in axes) for side in (0, 1))


def _axes(places):
    axes, size = (), 1
    while len(places) >= 2 * size:
        step, count = places[size] - places[0], len(places) // size
        expected = places[:size][None] + np.arange(count)[:, None, None] * step
        fits = (places[: count * size].reshape(count, size, 2) == expected).all((1, 2))
        length = count if fits.all() else int(fits.argmin())
        if length < 2 or step[1] <= 0:
            break
        axes, size = (*axes, (length, *step.tolist())), size * length
    return axes, size


def _with_repeats_joined(blocks):
    """Two kinds of block may take turns, as the rotated and the plain part of each head do."""
    joined = []
    for axes in dict.fromkeys(axes for _, axes in blocks):
        starts = np.array([start for start, own in blocks if own == axes])
        while len(starts):
            outer, size = _axes(starts)
            joined.append((tuple(starts[0].tolist()), (*axes, *outer)))
            starts = starts[size:]
    return sorted(joined)


@cache
def _terms(symbols):
    """Products and quotients of the symbols by their values in each build, the simplest first."""
    values, ones = {name: np.array(it) for name, it in symbols}, np.ones(len(symbols[0][1]), int)
    products = [names for count in range(4) for names in itertools.combinations_with_replacement(values, count)]
    choices = [(above, below) for above in products for below in ((), *((it,) for it in values if it not in above))]
    terms = {}
    for above, below in choices:
        top, bottom = (np.prod([ones, *(values[it] for it in names)], axis=0) for names in (above, below))
        for factor in _FACTORS if above else ():
            whole, rest = np.divmod(top * factor.numerator, bottom * factor.denominator)
            # A dimension is always known, and a config may leave a key out.
            cost = sum(2 if it.startswith("dim") else 3 for it in (*above, *below)) + 2 * (factor != 1)
            words = "*".join([*[str(factor.numerator)] * (factor.numerator > 1), *above])
            words = "/".join([words, *below, *[str(factor.denominator)] * (factor.denominator > 1)])
            if not rest.any():
                key = tuple(whole.tolist())
                terms[key] = min(terms.get(key, (cost, words)), (cost, words))
    return dict(sorted(terms.items(), key=lambda item: item[1]))


def formula(numbers, symbols):
    """A sum of at most three terms that gives these numbers, one for each build. `symbols` has each name's values."""
    if len(set(numbers)) == 1:
        return numbers[0]
    terms = _terms(tuple(symbols.items()))
    if numbers in terms:
        return terms[numbers][1]
    simple = list(terms.items())
    for summands in (([it] for it in simple), itertools.combinations(simple[:300], 2)):
        sums = []
        for chosen in summands:
            rest = tuple(number - sum(it[0][build] for it in chosen) for build, number in enumerate(numbers))
            if rest in terms:
                parts = sorted([terms[rest], *(it[1] for it in chosen)])
                sums.append((sum(cost for cost, _ in parts), "+".join(words for _, words in parts)))
        if sums:
            return min(sums)[1]
    return None
