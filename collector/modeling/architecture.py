"""The shape of a network, and what one estimate costs."""

from collections.abc import Sequence
from itertools import pairwise

from collector.errors import InputError

Hidden = tuple[int, ...]
"""The number of neurons in each hidden layer."""

MAX_LAYERS = 16
MAX_NEURONS = 1024


def checked_hidden(hidden: Sequence[int]) -> Hidden:
    if not 1 <= len(hidden) <= MAX_LAYERS or not all(size in range(1, MAX_NEURONS + 1) for size in hidden):
        raise InputError(
            f"A network has 1 to {MAX_LAYERS} hidden layers of 1 to {MAX_NEURONS} neurons each, "
            f"such as 14,29; {','.join(map(str, hidden))!r} is not one."
        )
    return tuple(map(int, hidden))


def parse_hidden(text: str) -> Hidden:
    """Sizes as people type them: `14,29`, or the paper's `14-29`."""
    sizes = [size.strip() for size in text.replace("-", ",").split(",")]
    if not all(size.isdecimal() and len(size) < 10 for size in sizes):
        raise InputError(f"{text!r} is not a list of layer sizes. Write it like 14,29.")
    return checked_hidden([int(size) for size in sizes])


def format_hidden(hidden: Sequence[int]) -> str:
    return "-".join(map(str, hidden))


def dense_macs(inputs: int, hidden: Sequence[int]) -> int:
    """Multiply-accumulates for one estimate: one for each weight."""
    return sum(fan_in * neurons for fan_in, neurons in pairwise((inputs, *hidden, 1)))


def paper_macs(inputs: int, hidden: Sequence[int]) -> int:
    """The count of Sagi et al., which charges the inputs as one more dense layer."""
    return dense_macs(inputs, hidden) + inputs**2
