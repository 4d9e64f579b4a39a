import pytest

from t7.data.labels import read_colours, read_labels
from t7.errors import T7Error
from tests.corpus import CORPUS, needs_corpus
from tests.data.text_files import resaved, written

TENCH = "tench, Tinca tinca"
NAMES = [TENCH, "café", "dog"]


@resaved
@pytest.mark.parametrize(
    "text",
    [
        f"{TENCH}\ncafé\ndog",
        f'label\n"{TENCH}"\ncafé\ndog',
        f'"{TENCH}",,\n,,\ncafé,,\ndog,,',
        f"n01440764 {TENCH}\nn01443537 café\nn01484850 dog",
        "tench,\u00a0Tinca tinca\ncafe\u0301\ndog",
        f"0: {TENCH}\n1: café\n2: dog",
        f"Our classes\n1. {TENCH}\n3. dog\n2. café",
        f"0 {TENCH}\n1 café\n2 dog",
        f"{TENCH} 0\ncafé 1\ndog 2",
        f"0,{TENCH}\n1,café\n2,dog",
        f"2\tdog\n1\tcafé\n0\t{TENCH}",
        f'index,name\n1,"{TENCH}"\n2,café\n3,dog',
        f"nr;nom\n1;{TENCH}\n2;café\n3;dog",
        f"sep=;\nClasses;\nClass Name;ID\ncafé;1\n{TENCH};0\ndog;2",
        f'count,label,name\n7,0,"{TENCH}"\n7,1,café\n5,2,dog',
        f"name\tnote\n{TENCH}\tfish\ncafé\ndog\tpet",
        f'["{TENCH}",\n"café", "dog"]',
        f"{{0: '{TENCH}',\n 1: 'café',\n 2: 'dog'}}",
        f"return{{\n'{TENCH}',\n'café',\n'dog',\n}}",
    ],
)
def test_label_files(tmp_path, resave, text):
    assert read_labels(written(tmp_path / "labels.txt", resave(text)), 3) == NAMES


@pytest.mark.parametrize(
    "text",
    [
        f'\ufeff["{TENCH}", "caf\\u00e9", "dog"]',
        f'{{"2": "dog", "0": "{TENCH}", "1": "café"}}',
        f'{{"dog": 3, "{TENCH}": 1, "café": 2}}',
        f'{{"0": ["n01440764", "{TENCH}"], "1": ["n01443537", "café"], "2": ["n01484850", "dog"]}}',
        f'{{"depth": 50, "id2label": {{"0": "{TENCH}", "1": "café", "2": "dog"}}}}',
    ],
)
def test_json(tmp_path, text):
    assert read_labels(written(tmp_path / "labels.json", text)) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2"],
        ["1 star", "2 stars", "3 stars"],
        ["class 0", "class 1", "class 2"],
        ["4:3", "16:9", "21:9"],
        ["name", "date", "total"],
        ["[blank]", 'the 12" one', "#"],
        ["dog", "tag, label", "cat, feline"],
        ["name, title", "dog", "cat"],
        ["dog", "boeing, 747", "cat"],
        [",", ";", "a"],
    ],
)
def test_names_that_only_look_like_structure(tmp_path, names):
    assert read_labels(written(tmp_path / "labels.txt", "\n".join(names)), 3) == names


def test_one_line_of_names_needs_the_count(tmp_path):
    path = written(tmp_path / "labels.txt", "cat, dog, bird\n")
    assert read_labels(path, 3) == ["cat", "dog", "bird"]
    with pytest.raises(T7Error, match="one label on each line"):
        read_labels(path)


@pytest.mark.parametrize(
    ("content", "count", "message"),
    [
        ("", None, "no labels"),
        ("a\nb\nc", 2, "has 3 labels, from 'a' to 'c', but the model has 2"),
        ("name\ndate", None, "line 1: this could be a heading or a label"),
        ("0,a\n2,b", None, "1 is missing"),
        ("0: a\n0: b", None, "0 is repeated"),
        ("0,a\n1,b\nc\n2,d", None, "line 3: expected a class number"),
        ("0,a,x\n1,b,y", None, "line 1: more than 2 columns"),
        ("label,class\na,b", None, "several columns"),
        ('0,a\n1,"b\n2,c', None, "line 2: a quote"),
        ('["a", "b"', None, "cannot read this list"),
        ('{"a": "b"}', None, "pairs numbers with names"),
        ("a\ncafé".encode("cp1252"), None, "line 2: this is not UTF-8"),
        ("a\nb".encode("utf-16-le"), None, "line 1: this is not UTF-8"),
    ],
)
def test_label_refusals(tmp_path, content, count, message):
    with pytest.raises(T7Error, match=message):
        read_labels(written(tmp_path / "labels.txt", content), count)


@resaved
@pytest.mark.parametrize(
    "text",
    [
        "0,0,0\n81,0,255",
        "Palette\nname;r;g;b\nvoid;0;0;0\nopen road;81;0;255",
        "0 0 0\tvoid\n81 0 255\troad",
        "1: (81, 0, 255)\n0: (0, 0, 0)",
        "Blue,Green,Red\n0,0,0\n255,0,81",
        "#000000\n#5100FF",
    ],
)
def test_colour_tables(tmp_path, resave, text):
    colours = read_colours(written(tmp_path / "colours.txt", resave(text)))
    assert colours.dtype == "uint8"
    assert colours.tolist() == [[0, 0, 0], [81, 0, 255]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("road", "no colours"),
        ("0,0,0\n1,2", "line 2"),
        ("0,0,256", "line 1"),
        ("0.5,0.5,0.5\n1,1,1", "line 1"),
        ("0,0,0,255\n81,0,81,255", "class numbers"),
    ],
)
def test_colour_refusals(tmp_path, text, message):
    with pytest.raises(T7Error, match=message):
        read_colours(written(tmp_path / "colours.txt", text))


@needs_corpus
def test_the_files_published_with_enet():
    folder = CORPUS / "wild/ishacusp+ARGO_Labs"
    assert read_labels(folder / "enet-classes.txt", 20)[:2] == ["Unlabeled", "Road"]
    assert read_colours(folder / "enet-colors.txt").shape == (20, 3)
