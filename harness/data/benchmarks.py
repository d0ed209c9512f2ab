"""The built-in benchmarks' published facts, by the dataset's name."""

from . import camvid_published, coralscapes_published, loveda_published, mushrooms_published

PUBLISHED = {
    "camvid": camvid_published.PUBLISHED,
    "coralscapes": coralscapes_published.PUBLISHED,
    "loveda": loveda_published.PUBLISHED,
    "m18k": mushrooms_published.PUBLISHED,
}
