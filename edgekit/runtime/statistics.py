"""How far an accuracy can be trusted."""

import math


def interval95(share: float, count: int) -> float:
    """Half the width of the 95% Wilson interval, in points. It stays above 0 for a faultless score."""
    z = 1.96
    return 100 * z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
