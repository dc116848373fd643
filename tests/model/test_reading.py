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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_byte_order_mark_and_line_ends_read_the_same(read, encoding):
    assert read('{"größe": [1,\r\n2]}\r\n', encoding) == {"größe": [1, 2]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (" \n", " is empty"),
        ('{\n  // the size\n  "n": 1}', ":2:3: JSON has no comments"),
        ("```json\n{}\n```", ":1:1: this marks a Markdown code block"),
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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused_with_the_remedy(read, encoding):
    with pytest.raises(UsageError, match=r"a\.json is not in UTF-8\. Save it as UTF-8"):
        read('"Größe"', encoding)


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


KERNELBENCH = """class Model(__import__("torch").nn.Module):
    def forward(self, x): return x
def get_inputs(): return [__import__("torch").rand(4)]
"""
LAUNCH = "--grid 1 --block 64 --case n=64"


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("r.json", '{"schema": 1}', "report r.json --out pages"),
        ("r.json", "[]", "report r.json --out pages"),
        ("built/manifest.json", '{"schema": 1}', "diff built built"),
        ("saved/bundle.json", "{}", "replay saved"),
        ("saved/args_data.json", "{}", "replay saved"),
        ("project/config.yaml", "kernels: {}", "check project"),
        ("task/task.yml", "files: [{source: '@SUBMISSION@'}]", "check task reference"),
        ("gate/definition.json", '{"axes": {}, "outputs": {}}', "check gate reference"),
        ("1_Same.py", KERNELBENCH, "check 1_Same.py 1_Same.py"),
        ("add.cu", "__global__ void add() {}", f"compile add add.cu {LAUNCH}"),
        ("add.mlir", "module {}", f"compile add add.mlir {LAUNCH}"),
    ],
    ids=lambda value: value[:24],
)
def test_each_kind_of_file_in_utf16_is_named_with_the_remedy(name, text, command, write, cli):
    write(name, "").write_text(text, "utf-16")
    done = cli(*command.split())
    assert done.returncode == 2
    assert name in done.stderr
    assert "Save it as UTF-8." in " ".join(done.stderr.split())
