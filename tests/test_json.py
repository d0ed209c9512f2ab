"""The fast reading and writing of JSON, against the standard library."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segharness import files
from segharness.errors import UserError
from segharness.results.journal import load_records, open_journal, read_journal, write_records

TEXTS = st.text('[]{}"\\a é', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=12,
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@given(VALUES, st.sampled_from([1, 7, 1000]))
@settings(max_examples=100, derandomize=True, deadline=None)
def test_brackets_in_strings_do_not_count_as_depth(value, part):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_SCANNED_BYTES", part)
        assert files._json_depth(json.dumps(value).encode()) == depth(value)


ODD = [1e-7, 1e22, 5e-324, -0.0, 0.1 + 0.2, 2**64 + 1, -(2**70), "é\u2028", "\udc80", None, [], {}, {"a": [[], {}]}]


@pytest.mark.parametrize("value", ODD, ids=ascii)
def test_files_are_written_and_read_as_by_the_standard_library(tmp_path, value):
    path = tmp_path / "file.json"
    files.write_json(path, {"value": value})
    expected = json.dumps({"value": value}, indent=2, ensure_ascii=False) + "\n"
    assert path.read_bytes() == expected.encode(errors="backslashreplace")
    assert repr(files.read_json(path)) == repr({"value": value})


def test_a_list_of_numbers_stays_on_one_line(tmp_path):
    files.write_json(tmp_path / "file.json", {"rows": np.eye(2, dtype=int), "curve": (0.5, math.nan)})
    expected = '{\n  "rows": [\n    [1,0],\n    [0,1]\n  ],\n  "curve": [0.5,null]\n}\n'
    assert (tmp_path / "file.json").read_text() == expected


@pytest.mark.parametrize("value", [*ODD, math.nan, -math.inf, np.float64(0.5), (1, 2), {3: 4}, {True: 1}], ids=ascii)
def test_a_record_keeps_the_values_that_the_standard_library_would(tmp_path, value):
    record = {"id": "a", "part": value}
    expected = repr(json.loads(json.dumps(record)))
    with open_journal(tmp_path, 0) as journal:
        journal.add(record)
    assert repr(journal.records()[0]) == repr(read_journal(tmp_path)["a"]) == expected
    write_records(tmp_path / "records", journal.records())
    assert repr(load_records(tmp_path / "records")[0]) == expected
    assert repr(json.loads((tmp_path / "records").read_text("ascii"))) == expected


@pytest.mark.parametrize("levels", [65, 100_000])
def test_deep_nesting_is_refused_whichever_parser_meets_it(tmp_path, levels):
    (tmp_path / "deep.json").write_text("[" * levels + "]" * levels)
    with pytest.raises(UserError, match=f"json depth: {levels:,} against 64"):
        files.read_json(tmp_path / "deep.json")
