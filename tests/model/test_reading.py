import json
import random

import pytest

from kernellab import UsageError
from kernellab._files.reading import read_json


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "a.json").write_bytes(text.encode(encoding))
        return read_json(tmp_path / "a.json", 1 << 20)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_encodings_and_line_ends_read_the_same(read, encoding):
    assert read('{"größe": [1,\r\n2]}\r\n', encoding) == {"größe": [1, 2]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (" \n", " is empty"),
        ('{\n  // the size\n  "n": 1}', ":2:3: JSON has no comments"),
        ("```json\n{}\n```", ":1:1: this is a fence of Markdown"),
        ("[1, 2, ]", r":1:\d: a comma follows the last item"),
        ('{"n": 1,\n}', r":\d:\d: a comma follows the last item"),
        ("{'n': 1}", ":1:2: JSON takes only straight double quotes"),
        ("{\u201cn\u201d: 1}", ":1:2: JSON takes only straight double quotes"),
        ('{"n": None}', ":1:7: this is Python"),
        ('{"n":\xa01}', ":1:6: this is a space that does not break"),
        ('{"n": [1\n', ":2:1: the JSON ends too early"),
        ('["a" "b"]', ":1:6: Expecting ','"),
        ('{"n": 1, "n": 2}', ": an entry sets 'n' twice"),
    ],
)
def test_a_slip_is_named_with_its_place(read, text, said):
    with pytest.raises(UsageError, match=f"a.json{said}"):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(UsageError, match="not in UTF-8"):
        read('"Größe"', "cp1252")


def test_a_damaged_text_is_refused_or_read_as_json_reads_it(read):
    text, chance, refused = '{"a": [1, 2.5, {"b": null}], "c": "d"}', random.Random(0), 0
    for _ in range(300):
        at = chance.randrange(len(text))
        damaged = text[:at] + chance.choice(',]}"/ 1') + text[at + chance.randrange(3) :]
        try:
            assert read(damaged) == json.loads(damaged)
        except UsageError:
            refused += 1
    assert 100 < refused < 300
