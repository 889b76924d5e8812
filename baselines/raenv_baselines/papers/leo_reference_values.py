"""The values of the LEO paper's Tables II and III."""

import itertools

ANTENNAS, CLASSES = (1, 2, 4, 8), (3, 4, 5, 6)
CHANNELS, DETECTORS = ("ntn-tdl-b", "ntn-tdl-d"), ("dra", "dcra", "cnn")

# Table II, in thousandths: a row for each channel and detector; K varies fastest, then antennas.
_ACCURACY = (
    (774, 678, 598, 536, 825, 727, 649, 591, 862, 777, 700, 644, 898, 830, 767, 714),
    (775, 680, 604, 544, 833, 740, 659, 599, 865, 784, 703, 648, 902, 837, 771, 716),
    (773, 675, 591, 541, 830, 739, 658, 597, 863, 778, 700, 642, 900, 831, 764, 710),
    (849, 754, 669, 608, 883, 807, 731, 660, 917, 854, 791, 732, 951, 912, 864, 813),
    (850, 755, 678, 609, 884, 804, 736, 668, 915, 855, 793, 732, 952, 915, 865, 822),
    (845, 751, 667, 603, 897, 824, 746, 681, 941, 884, 820, 759, 972, 930, 882, 835),
)
ACCURACY = {
    cell: thousandths / 1000
    for cell, thousandths in zip(
        itertools.product(CHANNELS, DETECTORS, ANTENNAS, CLASSES),
        itertools.chain(*_ACCURACY),
        strict=True,
    )
}

# Table III, in the same order.
_PARAMETERS = (
    (176_600, 176_900, 177_100, 177_400) * 4,
    (6_270_000, 6_271_000, 6_272_000, 6_273_000) * 4,
    (1844, 1909, 1974, 2039, 1940, 2005, 2070, 2135),
    (2036, 2101, 2166, 2231, 2228, 2293, 2358, 2423),
)
PARAMETERS = dict(
    zip(itertools.product(DETECTORS, ANTENNAS, CLASSES), itertools.chain(*_PARAMETERS), strict=True)
)
