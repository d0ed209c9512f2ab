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
    if not options.use or not options.has_source or options.count == 0 or options.ratio == 0:
        return []
    if not data.has_class_masks:
        raise UserError(f"dataset.synthetic mixes class masks, and {data.name} is not a semantic dataset.")
    if clashing := [item.id for item in real.items if item.id.startswith(ID_PREFIX)]:
        raise UserError(f"The real samples {format_list(clashing, 3)} are named like synthetic ones. Rename them.")
    real_domains = {name_key(domain): domain for domain in domains_of(real.items)}
    known_domains = {*real_domains, *_USUAL_DOMAINS}
    listed = [_with_synthetic_id(item, real_domains) for item in list_synthetic_pairs(options, known_domains)]
    if shared := sorted(_image_files(listed) & _image_files(real.items)):
        warn(
            "real_in_synthetic",
            f"dataset.synthetic.root={options.root} holds real training images ({format_list(shared, 2)}), and so "
            "perhaps validation images too (data leakage). Point it at a folder of synthetic pairs only.",
        )
    pairs = _filter_by_domain(listed, options, sorted(real_domains.values()))
    return _draw_pairs(pairs, listed, real, options)


def _draw_pairs(pairs: list[Item], listed: list[Item], real: Split, options: SyntheticOptions) -> list[Item]:
    """A seeded choice of as many `pairs` as the options ask for. `listed` also has those of other domains."""
    # In this order a smaller count is a subset of a larger one.
    pairs = sorted(pairs, key=lambda item: digest(str(options.seed), item.id))
    if isinstance(options.ratio, Mapping) and options.count is None:
        quotas = _domain_quotas(options.ratio, real.items, domains_of(listed))
        wanted = sum(quotas.values())
        # With pairs of other domains, or of none, only the total holds.
        domains = domains_of(pairs)
        if domains and set(domains) <= quotas.keys():
            pairs = _quotas_first(pairs, quotas)
    else:
        wanted = _number_wanted(options, len(real.items), len(pairs))
    if wanted > len(pairs):
        setting = f"ratio={options.ratio}" if options.count is None else f"count={options.count}"
        of_domain = "" if len(pairs) == len(listed) else f" of the domain {format_list(domains_of(pairs))}"
        raise UserError(
            f"dataset.synthetic.{setting} asks for {count(wanted, 'pair')}, but {options.root or options.name} has "
            f"{len(pairs):,}{of_domain}. Ask for fewer."
        )
    if wanted == len(pairs):
        options.warn_if_changed("seed", reason="every pair is taken")
    return sorted(pairs[:wanted], key=lambda item: natural_key(item.id))


def _pairs_at_ratio(ratio: float, real_images: int) -> int:
    return max(round(ratio * real_images), 1) if ratio else 0


def _number_wanted(options: SyntheticOptions, real_images: int, available: int) -> int:
    if options.count is not None:
        options.warn_if_changed("ratio", reason="dataset.synthetic.count is given. Set the ratio to null")
        return options.count
    return _pairs_at_ratio(options.ratio, real_images) if isinstance(options.ratio, int | float) else available


def _domain_quotas(ratios: Mapping[str, float], real: Sequence[Item], pair_domains: Sequence[str]) -> dict[str, int]:
    """How many pairs the real images of each domain ask for."""
    ratio_of_domain = {name_key(str(domain)): ratio for domain, ratio in ratios.items()}
    real_images = Counter(item.tags.get("domain", "") for item in real)
    if lacking := [domain or "(none)" for domain in real_images if name_key(domain) not in ratio_of_domain]:
        raise UserError(
            f"dataset.synthetic.ratio has no value for the real training images of the domain {format_list(lacking)}. "
            "Give one for each domain, as in {rural:0.5,urban:1}, or one number for all."
        )
    known = _USUAL_DOMAINS | set(map(name_key, [*real_images, *pair_domains]))
    for domain in sorted(ratio_of_domain.keys() - known):
        warn(
            "no_effect",
            f"dataset.synthetic.ratio.{domain} has no effect, since no image has that "
            f"domain.{did_you_mean(domain, known)}",
        )
    return {
        domain: _pairs_at_ratio(ratio_of_domain[name_key(domain)], images) for domain, images in real_images.items()
    }


def _quotas_first(pairs: Sequence[Item], quotas: Mapping[str, int]) -> list[Item]:
    """Each domain's first pairs, up to its quota, and then the rest, which make up for a domain with too few."""
    unfilled = dict(quotas)
    within_quota, rest = [], []
    for item in pairs:
        domain = item.tags.get("domain", "")
        if unfilled.get(domain, 0) > 0:
            unfilled[domain] -= 1
            within_quota.append(item)
        else:
            rest.append(item)
    short = [
        f"{quotas[domain] - missing:,} of {quotas[domain]:,} for {domain}"
        for domain, missing in unfilled.items()
        if missing
    ]
    if short and len(rest) >= sum(unfilled.values()):
        warn(
            "too_few_synthetic",
            f"There are too few synthetic pairs for dataset.synthetic.ratio ({format_list(short)}), so pairs of other "
            "domains make up the number.",
        )
    return within_quota + rest


def _image_files(items: Sequence[Item]) -> set[Path]:
    return {item.image.path.resolve() for item in items if isinstance(item.image, File)}


def domains_of(items: Sequence[Item]) -> list[str]:
    return sorted({item.tags["domain"] for item in items if "domain" in item.tags})


def _with_synthetic_id(item: Item, real_domains: dict[str, str]) -> Item:
    """The pair with a prefixed id, and with its domain spelt as the real data spells it."""
    domain = name_key(item.tags.get("domain", ""))
    return replace(item, id=ID_PREFIX + item.id, tags={"domain": real_domains.get(domain, domain)} if domain else {})


def _filter_by_domain(pairs: list[Item], options: SyntheticOptions, real_domains: list[str]) -> list[Item]:
    """The pairs of `dataset.synthetic.domain`. `auto` means the real images' domains, if both sides have any."""
    asked, pair_domains = name_key(str(options.domain)), domains_of(pairs)
    if asked == "all" or (asked == "auto" and not (pair_domains and real_domains)):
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
            f"Set dataset.synthetic.domain to all, or to one of: {format_list(pair_domains)}."
        )
    if len(kept) < len(pairs):
        note(f"{len(kept):,} of the {count(len(pairs), 'synthetic pair')} are of the domain {format_list(wanted)}.")
    return kept
