"""Text files read the same however they were saved."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from segharness import UserError
from segharness.files import read_text

WORDS = ["récif", "Größe", "Kāneʻohe", "道路", "вода", "°C", "µm", "±", "†", "€", "road", "1"]  # noqa: RUF001


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS), max_size=5), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
@example(["°C"], "utf-8")
def test_short_texts_come_back_unchanged(tmp_path_factory, words, encoding):
    path = tmp_path_factory.getbasetemp() / "words.txt"
    text = "\n".join(words).encode(encoding, "replace").decode(encoding)
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (b"PK\x03\x04\x14\0\0\0", "Save the sheet as CSV"),
        ("a,b".encode("utf-16-le"), "Save it as UTF-8"),
        (b"a\x81", "Save it as UTF-8"),
    ],
)
def test_other_bytes_are_refused(tmp_path, content, remedy):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UserError, match=remedy):
        read_text(tmp_path / "file")
