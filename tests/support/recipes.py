"""The preset `p`, before and after it changed its extractor."""

from lookalike_server.api import Features, Part, Preset
from tests.support.making import picture
from tests.support.records import Strip
from tests.support.swatch import Swatch


class Reader(Swatch):
    """Reads a number as the picture with that seed."""

    name = "reader"
    reads_text = True

    def extract_text(self, text):
        return Features(self.extract(picture(int(text))).vector)


OLD, NEW = (Part(extractor="reader"),), (Part(extractor="strip"),)


def before(reader=Reader, parts=OLD):
    return [reader, Preset(name="p", parts=parts)]


def after(reader=Reader, formerly=(OLD,), parts=NEW):
    return [Strip, Preset(name="p", parts=parts, formerly=formerly), *([reader] if reader else [])]
