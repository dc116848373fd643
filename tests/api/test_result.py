import csv
import json
from pathlib import Path

import pytest

import kernellab as kl

SAMPLE = Path(__file__).parents[1] / "samples/result-1.json"


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_the_stored_sample_opens_whole(tmp_path):
    result = kl.load(SAMPLE)
    result.save(tmp_path / "again.json")
    assert contains(
        json.loads((tmp_path / "again.json").read_text()), json.loads(SAMPLE.read_text())
    )
    assert "speed-up" in str(result)


def test_a_file_saved_on_windows_reads_alike(tmp_path):
    pretty = json.dumps(json.loads(SAMPLE.read_text()), indent=1, ensure_ascii=False)
    (tmp_path / "r.json").write_bytes(pretty.replace("\n", "\r\n").encode("utf-8-sig"))
    assert kl.load(tmp_path / "r.json") == kl.load(SAMPLE)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "not a whole"),
        ('{"schema": 1, "environment": {}, "runs": [{"prob', "truncated"),
        ('{"schema": 2}', "Upgrade kernellab"),
        ('{"schema": 1, "environment": {}, "runs": [{"verdict": "fine"}]}', "$.runs[0].verdict"),
        ('{"x": ' + "[" * 100_000, "not a whole"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named_with_the_place(content, words, tmp_path):
    (tmp_path / "r.json").write_text(content)
    with pytest.raises(kl.UsageError, match=r"r\.json") as error:
        kl.load(tmp_path / "r.json")
    assert words in str(error.value)


def test_users_text_stays_text(tmp_path):
    names = ["=1+1", "[bold]x[/]", "\x1b[2J"]
    result = kl.Result(
        [kl.Run(problem="p", case={"n": -1}, impl=n, verdict="right") for n in names]
    )
    result.save(tmp_path / "r.csv")
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert (rows[0]["impl"], rows[0]["n"]) == ("'=1+1", "-1")
    assert "[bold]x[/]" in str(result)
    assert "\x1b" not in str(result)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "r.json").write_text(old := SAMPLE.read_text())
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(kl.UsageError, match="No space"):
        kl.load(SAMPLE).save(tmp_path / "r.json")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("r.json", old)]
