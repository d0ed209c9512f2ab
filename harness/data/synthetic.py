"""Synthetic pairs that join the training split of any semantic dataset."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import UserError, count, did_you_mean, format_list
from ..files import as_path, digest, natural_key
from ..labels import name_key
from ..log import note, warn
from .base import SegmentationData
from .sample import File, Item, Split
from .synthetic_options import SyntheticOptions
from .synthetic_pairs import list_synthetic_pairs

ID_PREFIX = "synthetic:"
_USUAL_DOMAINS = {"urban", "rural"}


def synthetic_name(data: SegmentationData) -> str:
    """The name under which a checkpoint records the pairs."""
    options = SyntheticOptions.of(data)
    source = str(options.name) if options.root is None else as_path(options.root).resolve().name
    return f"synthetic pairs ({source.replace('/', ' ')})"


def synthetic_items(data: SegmentationData, real: Split) -> list[Item]:
    """The pairs to mix into `real`, the training split. They load through `data.load`."""
    options = SyntheticOptions.of(data)
    if options.use and not options.has_source:
        options.warn_if_changed(*vars(options), reason="neither dataset.synthetic.root nor .name gives any pairs")
    if not (options.use and options.has_source) or 0 in (options.count, options.ratio):
        return []
    if not data.has_class_masks:
        raise UserError(f"dataset.synthetic mixes class masks, and {data.name} is not a semantic dataset.")
    if clashing := [item.id for item in real.items if item.id.startswith(ID_PREFIX)]:
        raise UserError(f"The real samples {format_list(clashing, 3)} are named like synthetic ones. Rename them.")
    real_domains = {name_key(domain): domain for domain in domains_of(real.items)}
    listed = [_adopted(item, real_domains) for item in list_synthetic_pairs(options, {*real_domains, *_USUAL_DOMAINS})]
    if shared := sorted(_image_files(listed) & _image_files(real.items)):
        warn(
            "real_in_synthetic",
            f"dataset.synthetic.root={options.root} holds real training images ({format_list(shared, 2)}), "
            "and so perhaps "
            "validation images too. Point it at a folder of synthetic pairs only.",
        )
    pairs = _of_domain(listed, options, sorted(real_domains.values()))
    # In this order a smaller count is a subset of a larger one.
    pairs = sorted(pairs, key=lambda item: digest(str(options.seed), item.id))
    if isinstance(options.ratio, Mapping) and options.count is None:
        quotas = _quotas(options.ratio, real.items, domains_of(listed))
        wanted = sum(quotas.values())
        # With pairs of other domains, or of none, only the total holds.
        if (domains := domains_of(pairs)) and set(domains) <= quotas.keys():
            pairs = _quotas_first(pairs, quotas)
    else:
        wanted = _number_wanted(options, len(real.items), len(pairs))
    if wanted > len(pairs):
        key = f"ratio={options.ratio}" if options.count is None else f"count={options.count}"
        within = "" if len(pairs) == len(listed) else f" of the domain {format_list(domains_of(pairs))}"
        raise UserError(
            f"dataset.synthetic.{key} asks for {count(wanted, 'pair')}, but {options.root or options.name} has "
            f"{len(pairs):,}{within}. Ask for fewer."
        )
    if wanted == len(pairs):
        options.warn_if_changed("seed", reason="every pair is taken")
    return sorted(pairs[:wanted], key=lambda item: natural_key(item.id))


def _at_ratio(ratio: float, real_images: int) -> int:
    return max(round(ratio * real_images), 1) if ratio else 0


def _number_wanted(options: SyntheticOptions, real_images: int, available: int) -> int:
    if options.count is not None:
        options.warn_if_changed("ratio", reason="dataset.synthetic.count is given. Set the ratio to null")
        return options.count
    return _at_ratio(options.ratio, real_images) if isinstance(options.ratio, int | float) else available


def _quotas(ratios: Mapping[str, float], real: Sequence[Item], pair_domains: Sequence[str]) -> dict[str, int]:
    """How many pairs the real images of each domain ask for."""
    by_key = {name_key(str(domain)): ratio for domain, ratio in ratios.items()}
    sizes = Counter(item.tags.get("domain", "") for item in real)
    if lacking := [domain or "(none)" for domain in sizes if name_key(domain) not in by_key]:
        raise UserError(
            f"dataset.synthetic.ratio has no value for the real training images of the domain {format_list(lacking)}. "
            "Give one for each domain, as in {rural:0.5,urban:1}, or one number for all."
        )
    known = _USUAL_DOMAINS | set(map(name_key, [*sizes, *pair_domains]))
    for domain in sorted(by_key.keys() - known):
        warn(
            "no_effect",
            f"dataset.synthetic.ratio.{domain} has no effect, since no image is of it.{did_you_mean(domain, known)}",
        )
    return {domain: _at_ratio(by_key[name_key(domain)], size) for domain, size in sizes.items()}


def _quotas_first(pairs: Sequence[Item], quotas: Mapping[str, int]) -> list[Item]:
    """Each domain's first pairs, up to its quota, and then the rest, which make up for a domain with too few."""
    left, within, rest = dict(quotas), [], []
    for item in pairs:
        if left.get(domain := item.tags.get("domain", "")):
            left[domain] -= 1
            within.append(item)
        else:
            rest.append(item)
    short = [f"{quotas[domain] - n:,} of {quotas[domain]:,} for {domain}" for domain, n in left.items() if n]
    if short and len(rest) >= sum(left.values()):
        warn(
            "too_few_synthetic",
            f"There are too few synthetic pairs for dataset.synthetic.ratio ({format_list(short)}), so others fill in.",
        )
    return within + rest


def _image_files(items: Sequence[Item]) -> set[Path]:
    return {item.image.path.resolve() for item in items if isinstance(item.image, File)}


def domains_of(items: Sequence[Item]) -> list[str]:
    return sorted({item.tags["domain"] for item in items if "domain" in item.tags})


def _adopted(item: Item, real_domains: dict[str, str]) -> Item:
    """With an id of its own, and its domain spelt as the real data spells it."""
    domain = name_key(item.tags.get("domain", ""))
    return replace(item, id=ID_PREFIX + item.id, tags={"domain": real_domains.get(domain, domain)} if domain else {})


def _of_domain(pairs: list[Item], options: SyntheticOptions, real_domains: list[str]) -> list[Item]:
    asked, found = name_key(str(options.domain)), domains_of(pairs)
    if asked == "all" or (asked == "auto" and not (found and real_domains)):
        return pairs
    if unknown := [item.id.removeprefix(ID_PREFIX) for item in pairs if "domain" not in item.tags]:
        raise UserError(
            f"{options.root or options.name} gives no domain for {format_list(unknown, 3)}. Add a column "
            f"`{options.domain_column}` to its metadata.csv, or take every pair with dataset.synthetic.domain=all."
        )
    wanted = list(map(name_key, real_domains)) if asked == "auto" else [asked]
    kept = [item for item in pairs if name_key(item.tags["domain"]) in wanted]
    if not kept:
        raise UserError(
            f"{options.root or options.name} has no pair of the domain {format_list(wanted)}. "
            f"Set dataset.synthetic.domain to all, or to one of: {format_list(found)}."
        )
    if len(kept) < len(pairs):
        note(f"{len(kept):,} of the {count(len(pairs), 'synthetic pair')} are of the domain {format_list(wanted)}.")
    return kept
