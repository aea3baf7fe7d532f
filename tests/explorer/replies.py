"""Reads what the front end is sent: a reply's bytes, and the archive in a report."""

import base64
import json
import re
import struct
import zlib

import numpy as np


def unpack(data):
    data = bytes(data)
    body = 8 + struct.unpack_from("<Q", data)[0]

    def revive(value):
        if "$array" in value:
            dtype, offset, length = value["$array"]
            return np.frombuffer(data, dtype, length, body + offset)
        return float(value["$float"]) if "$float" in value else value

    return json.loads(data[8:body], object_hook=revive)


def steps_of(runs):
    return [first + stride * place for first, stride, count in runs for place in range(count)]


class Page:
    def __init__(self, path):
        self.text = path.read_text(encoding="utf-8")
        self.replies = json.loads(re.search('type="application/json">(.*)</script>', self.text)[1])
        self.status = unpack(self["traits"]["_status"])

    def __getitem__(self, key):
        return unpack(zlib.decompress(base64.b64decode(self.replies[key])))
