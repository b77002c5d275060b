"""The Modified Julian Date, in which astronomers' formats count days."""

from fractions import Fraction

_UNIX_EPOCH = 40587
_DAY_NS = 86400 * 10**9


def mjd_to_ns(mjd: Fraction) -> Fraction:
    return (mjd - _UNIX_EPOCH) * _DAY_NS


def ns_to_mjd(time_ns: Fraction) -> Fraction:
    return time_ns / _DAY_NS + _UNIX_EPOCH
