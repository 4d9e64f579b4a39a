import pytest

from t7.data.lists import read_data_list
from t7.errors import T7Error
from tests.data.text_files import resaved, written

TENCH = "tench, Tinca tinca"


@resaved
@pytest.mark.parametrize(
    "text",
    [
        f"é/a 1.JPG,{TENCH}\nb.png,7",
        f'path,label\n"é/a 1.JPG","{TENCH}"\nb.png,7',
        f'path, label\né/a 1.JPG, "{TENCH}"\nb.png, 7',
        f"Bild;Art\né\\a 1.JPG;{TENCH}\n;\n.\\b.png;7",
        f"{TENCH}\té/a 1.JPG\n7\tb.png",
        f"é/a 1.JPG {TENCH}\nb.png 7",
        f"sep=;\nFish, 2024;;\nBy;us;\nFile;Class;Note\né/a 1.JPG;{TENCH};\nb.png;7;blurred",
        f',note,Label,File Name\n0,"two\nlines","{TENCH}",é/a 1.JPG\n1,,7,b.png',
        f"path,label,size\né/a 1.JPG,{TENCH},3\n# more\npath,label,size\nb.png,7,4",
        f"file,class_id,class_name\né/a 1.JPG,0,{TENCH}\nb.png,1,7",
        f"Fish\n,é/a 1.JPG,{TENCH},\n,b.png,7,",
    ],
)
def test_labelled_images(tmp_path, resave, text):
    examples = read_data_list(written(tmp_path / "list.csv", resave(text)))
    assert examples == [(tmp_path / "é/a 1.JPG", TENCH), (tmp_path / "b.png", "7")]


@pytest.mark.parametrize(
    "text",
    [
        "in/a.png,out/a.png",
        "in/a.png,out/a.png,checked",
        "in\\a.png out\\a.png",
        "target;input\nout/a.png;in/a.png",
        "id,blurred,sharp\n1,in/a.png,out/a.png",
    ],
)
def test_pairs(tmp_path, text):
    examples = read_data_list(written(tmp_path / "list.csv", text))
    assert examples == [(tmp_path / "in/a.png", tmp_path / "out/a.png")]


def test_labels_that_look_alike_are_one_class(tmp_path):
    text = "file,drink,notes\na.png,café noir,hot\nb.png,cafe\u0301\u00a0noir,"
    examples = read_data_list(written(tmp_path / "list.csv", text))
    assert {example.target for example in examples} == {"café noir"}


def test_absolute_paths_stay(tmp_path):
    image = tmp_path.parent / "a.png"
    assert read_data_list(written(tmp_path / "list.csv", f"{image},cat")) == [(image, "cat")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row holds"),
        ("id,label\n17,cat", "with its extension"),
        ("a.png\nb.png", "no row holds"),
        ("a.png,cat\nb.png,", "line 2: this row has no label"),
        ("b.png,\na.png,cat", "line 1: this row has no label"),
        ("a.pgn,dog\nb.png,cat", "line 1: column 1 should hold the path"),
        ("a,cat\nb.png,cat", "line 1: column 1 should hold the path"),
        ("a.png,cat\nb.png,dog\nTotal,2", "line 3: column 1"),
        ("a.png,b.png\nc.png,cat", "line 2: column 2"),
        ("a.png,cat,3", "line 1: more than 2 columns"),
        ("file,kind,size\na.png,cat,3", "cannot tell which column"),
        ("file,note\na.png,blurred", "cannot tell which column"),
        ("file,label,class\na.png,cat,pet", "cannot tell which column"),
        ('a.png,cat\nb.png,"dog\nc.png,cat', "line 2: a quote"),
        ("C:\\data\\a.png,cat", "Windows drive"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(T7Error, match=message):
        read_data_list(written(tmp_path / "list.csv", text))
