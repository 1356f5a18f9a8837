import pytest

from unweather import UsageError
from unweather.data.pairing import clean_side, find_pairs


def make(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(source, root):
    return {
        p.damaged.relative_to(root).as_posix(): p.clean.relative_to(root).as_posix()
        for p in find_pairs(source)
    }


@pytest.mark.parametrize(
    "pairs",
    [
        {"input/1.png": "target/1.webp", "input/10.png": "target/10.webp"},
        {"input/rain-001.png": "gt/norain-001.png", "input/rain-002.png": "gt/norain-002.png"},
        {"Noisy/a_5_real.JPG": "GT/a_5_mean.JPG", "Noisy/a_51_real.JPG": "GT/a_51_mean.JPG"},
        {"hazy/0001_0.8_0.2.jpg": "clear/0001.png", "hazy/0001_1_0.1.jpg": "clear/0001.png"},
        {"low/x/1.png": "high/x/1.png", "low/y/1.png": "high/y/1.png"},
        {"LR/0801x2.png": "HR/0801.png", "LR/0802x2.png": "HR/0802.png"},
        {"rain-1.png": "norain-1.png", "rain-2.png": "norain-2.png"},
        {"a_real.jpg": "a_mean.jpg", "b_real.jpg": "b_mean.jpg"},
        {"input/cafe\u0301.png": "ground_truth/caf\u00e9.png"},
    ],
)
def test_sets_pair_as_they_are_published(pairs, tmp_path):
    make(tmp_path, [*pairs, *pairs.values(), "Thumbs.db", "._1.png"])
    assert found(tmp_path, tmp_path) == pairs


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        ("1.png 2.png 10.png", "1.png 3.png 10.png", "no target for 2.png; no input for 3.png"),
        ("1.png", "1.png 1.jpg", r"more than one target for 1.png \(1.jpg, 1.png\)"),
        ("1.png 1_2.png 3.png", "1.png 3.png", "no target for 1_2.png"),
        ("11_a.png", "1.png", "no target for 11_a.png"),
    ],
)
def test_what_does_not_pair_is_named(inputs, targets, message, tmp_path):
    make(tmp_path / "input", inputs.split())
    make(tmp_path / "target", targets.split())
    with pytest.raises(UsageError, match=message):
        find_pairs(tmp_path)


def test_two_folders_of_inputs_are_not_guessed_between(tmp_path):
    make(tmp_path, ["blur/1.png", "noisy/1.png", "gt/1.png"])
    with pytest.raises(UsageError, match="blur, noisy, gt"):
        find_pairs(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        'a/1.png "b/x y.png"',
        "\ufeffinput,target\r\na\\1.png, b\\x y.png\r\n,\r\n",
        "Clean,Noisy\nb/x y.png,a/1.png",
        "# my set\n\na/1.png\tb/x y.png",
        'Pairs of May\ninput;target;note\n"a/1.png";"b/x y.png";0,5\n',
    ],
)
def test_list_files_are_read_as_people_save_them(text, tmp_path):
    make(tmp_path, ["a/1.png", "b/x y.png"])
    (tmp_path / "list.csv").write_text(text, encoding="utf-8", newline="")
    assert found(tmp_path / "list.csv", tmp_path) == {"a/1.png": "b/x y.png"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png b.png\nb.png", "line 2: expected an input"),
        ("a.png c.png", "line 1: no such file: .*c.png"),
        ("a.png b.png\na.png b.png", "line 2: a.png is listed twice"),
        ("", "no pairs"),
    ],
)
def test_a_wrong_list_names_the_line(text, message, tmp_path):
    make(tmp_path, ["a.png", "b.png"])
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(UsageError, match=message):
        find_pairs(tmp_path / "list.txt")


def test_clean_pictures_of_one_name_in_two_folders_both_count(tmp_path):
    make(tmp_path, [f"{role}/{part}/1.png" for role in ("input", "gt") for part in "xy"])
    assert [pair.name for pair in clean_side(tmp_path)] == ["x/1.png", "y/1.png"]


def test_our_own_results_and_damaged_pictures_are_not_mistaken_for_data(tmp_path):
    make(tmp_path, ["rain-1.png", "rain-1.restored.png", "norain-1.png"])
    assert found(tmp_path, tmp_path) == {"rain-1.png": "norain-1.png"}
    assert [pair.name for pair in clean_side(tmp_path)] == ["norain-1.png"]
