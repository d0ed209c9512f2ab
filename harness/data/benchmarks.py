"""The built-in benchmarks' published facts, by the dataset's name."""

from . import camvid_published, coralscapes_published, loveda_published, mushrooms_published, standard_published

PUBLISHED = {
    "ade20k": standard_published.ADE20K,
    "camvid": camvid_published.PUBLISHED,
    "cityscapes": standard_published.CITYSCAPES,
    "coralscapes": coralscapes_published.PUBLISHED,
    "loveda": loveda_published.PUBLISHED,
    "m18k": mushrooms_published.PUBLISHED,
    "potsdam": standard_published.ISPRS,
    "vaihingen": standard_published.ISPRS,
    "voc": standard_published.VOC,
}
RELEASED_NAMES = ("coralscapes", "loveda", "m18k")
"""Under any other name, a user's dataset was scored on whole images by release 0.1, and still is."""
