"""What people call the columns of a label table. Names are compared as `simplified` leaves them."""

import re

FILE_NAMES = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "imagefile", "img", "photo"),
    *("picture", "imageid", "id"),
)
LABEL_NAMES = ("label", "labels", "class", "classname", "labelname", "category", "species", "target", "choice")
PLURAL_LABEL_NAMES = ("labels", "tags", "classes", "categories", "choices")
# What `predict --csv` writes beside the label.
PREDICTION_NAME = re.compile(r"confidence|margin|unknown|error|top\d+(confidence)?")
SPLIT_NAMES = ("split", "set", "subset", "partition")
# A column of true and false: the splits that those stand for.
SPLIT_FLAGS = {
    **dict.fromkeys(("isval", "isvalid", "isvalidation"), ("val", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("train", "test")),
    "istest": ("test", "train"),
}
SOURCE_COLUMN = "sourcephoto"  # of crops
GROUP_NAME = re.compile(
    "(group|specimen|individual|patient|subject|person|animal|plant|lesion|case|study|sample|object|item|part|serial"
    "|video|sequence|track|scene|session|observation)(id|no|nr|number)|group|specimen|individual|patient|serial|video"
)
# Columns that record something about the photo, and never its class.
BOOKKEEPING_NAME = re.compile("(unnamed|index|id|width|height|size|date|time|timestamp|notes?|comments?|url|fold|)\\d*")


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
