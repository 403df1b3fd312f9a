"""An independent implementation of docs/model-format.md that imports nothing from fdus."""

import hashlib
import json
import math
import re
import struct
from datetime import UTC, datetime
from itertools import pairwise
from unicodedata import normalize
from zoneinfo import ZoneInfo

import numpy as np

HASH_FACTORS = [pow(679_535_556_991, i + 2, 2**61 - 1) % 2**38 | 1 for i in range(30)]
SINGLE_CHARACTER_WORD_RANGES = r"\u0e00-\u109f\u1780-\u17ff\u2600-\u27bf\u2e80-\U0010ffff"
WORD_PATTERN = re.compile(
    rf"[{SINGLE_CHARACTER_WORD_RANGES}]"
    rf"|[^\x00-/:-@\[-`{{-\xbf\u2000-\u25ff{SINGLE_CHARACTER_WORD_RANGES}]+"
)
MISSING_TOKENS = {"", "?", "n/a", "#n/a", "<null>", "<na>", "\\n", "na", "nan", "null"}
BOOLEAN_KEYS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def parse_document(content):
    start = 24 + struct.unpack_from("<I", content, 12)[0]

    def resolve_array(node):
        if node.keys() != {"dtype", "shape", "offset"}:
            return node
        count, offset = math.prod(node["shape"]), start + node["offset"]
        return np.frombuffer(content, node["dtype"], count, offset).reshape(node["shape"])

    return json.loads(content[24:start], object_hook=resolve_array)


def predict_proba(document, row):
    """Return the class probabilities of `row`, a dict of Python values by column name."""
    compute_features = (
        compute_format2_features if "provenance" in document else compute_format1_features
    )
    proba = []
    for head in document["heads"]:
        x = np.array(compute_features(document["schema"], head, row), np.float32)
        scores = [score_member(member, x) for member in head["members"]]
        log_odds = head["bias"] + head["weights"] @ scores
        proba.append(1 / (1 + np.exp(-log_odds)))
    if len(proba) == 1:
        proba.insert(1 - document["positive"], 1 - proba[0])
    return np.array(proba) / sum(proba)


def parse_number(cell):
    if isinstance(cell, datetime):
        return cell.replace(tzinfo=cell.tzinfo or UTC).timestamp()
    return np.nan if cell is None else float(cell)


def encode_level(levels, key):
    return levels.index(key) + 1 if key in levels else 0


def compute_format1_features(schema, head, row):
    categories, values = iter(schema["categories"]), []
    for name, kind in zip(schema["names"], schema["kinds"], strict=True):
        if kind == "category":
            values.append(encode_level(next(categories)["keys"], (row[name] or "").strip().lower()))
        else:
            values.append(parse_number(row[name]))
    scaled_values = scale_values(np.array(values)[schema["source"]], schema).astype(np.float32)
    pairs = zip(scaled_values[head["slot"]], head["start"], strict=True)
    return [value if start < 0 else head["table"][start + int(value)] for value, start in pairs]


def scale_values(values, fields):
    values = np.where(values == fields.get("unknown", np.nan), np.nan, values)
    periods = fields.get("period", np.zeros(len(values)))
    deviations = [
        value % period if period else value for value, period in zip(values, periods, strict=True)
    ]
    deviations = np.clip(deviations - fields["center"], -1e100, 1e100)
    return np.clip(
        deviations / (1 + abs(deviations) * fields.get("bend", 0)) * fields["scale"], -1e15, 1e15
    )


def compute_format2_features(schema, head, row):
    cells = [row[name] for name in schema["names"]]
    values = np.array(list(map(parse_cell, schema["columns"], cells, strict=True)))
    offsets = np.array(list(map(compute_utc_offset, schema["columns"], cells, strict=True)))
    groups = head["features"]
    return [x for group in groups for x in compute_group_features(group, values, offsets, cells)]


def compute_utc_offset(column, cell):
    if not column.get("zones") or cell is None:
        return 0.0
    zones = [
        datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
        for name in column["zones"]
    ]
    offsets = [cell.astimezone(zone).utcoffset() for zone in zones]
    if cell.utcoffset() in offsets:
        return cell.utcoffset().total_seconds()
    if len(set(offsets)) > 1 and column["zones"][0] != "UTC":
        raise ValueError(f"The zones {column['zones']} have different offsets at {cell}.")
    return offsets[0].total_seconds()


def make_key(cell, significant, literal):
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)
    text = normalize("NFC", text.strip().strip("\0\ufeff\u200b "))
    if "form" not in significant:
        text = " ".join(normalize("NFKC", text).split())
    if text.lower() in MISSING_TOKENS - set(literal):
        return ""
    return text if "case" in significant else text.lower()


def make_loose_key(key, significant, literal):
    if re.fullmatch(r"\+?-?[0-9]+(\.[0-9]*)?", key):
        if "leading_zeros" not in significant:
            key = re.sub(r"^\+?(-?)0*(?=[0-9])", r"\1", key)
        if key.endswith("."):
            return key if "full_stop" in significant else key[:-1]
        if "." in key and "trailing_zeros" not in significant:
            return key.rstrip("0").removesuffix(".")
        return key.removesuffix(".0")
    if "full_stop" not in significant and key != ".":
        key = key.removesuffix(".")
    if key.lower() == "none" and "none" not in literal:
        return ""
    return key if "boolean" in significant else BOOLEAN_KEYS.get(key.lower(), key)


def encode_category(column, cell):
    rule = column.get("key_rule") or {"significant": [], "literal": []}
    text, ends = column["text"].tobytes().decode(), [0, *column["ends"]]
    levels = [text[start:stop] for start, stop in pairwise(ends)][: column["n_levels"]]
    rare = column.get("rare")
    rare_codes = rare["levels"]["codes"] if rare else []
    clear_codes = {level: code for code, level in enumerate(levels, 1) if code not in rare_codes}

    def find_digest_code(table_name, key):
        if not rare:
            return None
        codes = dict(zip(*map(rare[table_name].get, ("digests", "codes")), strict=True))
        digest = hashlib.blake2b(key.encode(), digest_size=8, salt=rare["salt"]).digest()
        return codes.get(int.from_bytes(digest, "little", signed=True))

    key = make_key(cell, **rule)
    loose_key = make_loose_key(key, **rule)
    for candidate in (key, loose_key):
        if code := clear_codes.get(candidate) or find_digest_code("levels", candidate):
            return code
    if (code := find_digest_code("aliases", loose_key)) is not None:
        return code
    codes = [code for key, code in clear_codes.items() if make_loose_key(key, **rule) == loose_key]
    return codes[0] if len(codes) == 1 else 0


def parse_cell(column, cell):
    if column["kind"] == "category":
        return encode_category(column, cell)
    if column["kind"] == "ordinal":
        code = encode_category(column["category"], cell)
        return column["ranks"][code - 1] if code else np.nan
    if column["kind"] == "text":
        return 0.0 if cell else np.nan
    return 0.0 if column["kind"] == "ignored" else parse_number(cell)


def compute_group_features(group, values, utc_offsets, cells):
    match group["kind"]:
        case "scaled":
            offsets = np.where(group["period"] > 0, utc_offsets[group["slot"]], 0)
            return scale_values(values[group["slot"]] + offsets, group)
        case "arithmetic":
            left, right = values[group["slots"]].T
            with np.errstate(all="ignore"):
                results = np.choose(group["operator"], [left - right, left / right, left * right])
            return scale_values(results, group)
        case "lookup":
            return group["table"][group["start"] + values[group["slot"]].astype(int)]
        case "target_encoding":
            table = dict(zip(group["keys"].tolist(), group["table"], strict=True))
            keys = (compute_cross_key(group, i, values) for i in range(len(group["starts"]) - 1))
            return [x for key in keys for x in table.get(key, (0, 0))]
        case "text_scores":
            buckets = compute_buckets(cells[group["slot"]] or "")
            weights = group["weights"][np.isin(group["buckets"], list(buckets))]
            sums = weights.sum(axis=0, dtype=float)
            scores = sums / math.sqrt(len(buckets) + 20) if len(buckets) > 1 else [np.nan] * 2
            return ([*scores, math.log(len(buckets))] - group["center"]) * group["scale"]


def compute_cross_key(group, i, values):
    base, prime = 4_194_301, 2**40 - 87
    key = pow(base, 9 + 7 * i, prime)
    for term in range(*group["starts"][i : i + 2]):
        value, threshold = values[group["slot"][term]], group["cut"][term]
        code = (
            int(value if threshold == -np.inf else value > threshold)
            if abs(value) < 2**53
            else -(2**53)
        )
        if group.get("salts") is not None and group["salts"][term]:
            code = compute_siphash(code % 2**64, int(group["salts"][term]), 0) >> 24
        key = (key * base + code) % prime
    return key


def compute_siphash(word, key0, key1):
    """Return the SipHash-2-4 of one 64-bit word."""
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [constant ^ key for constant, key in zip(constants, [key0, key1] * 2, strict=True)]

    def run_rounds(count):
        steps = [(0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)]
        for a, b, b_bits, a_bits in steps * count:
            v[a] = (v[a] + v[b]) % 2**64
            v[b] = (v[b] << b_bits | v[b] >> 64 - b_bits) % 2**64 ^ v[a]
            v[a] = (v[a] << a_bits | v[a] >> 64 - a_bits) % 2**64

    for block in (word, 8 << 56):
        v[3] ^= block
        run_rounds(2)
        v[0] ^= block
    v[2] ^= 0xFF
    run_rounds(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def compute_buckets(text):
    def get_bucket(total):
        return total % 2**38 >> 18

    text = "".join(c.lower()[0] if ord(c) <= 0x3000 else c for c in normalize("NFC", text))
    text = text.translate(str.maketrans("ς\u2018\u2019\u201c\u201d", "σ''\"\""))
    text = re.sub(r"\s+", " ", f" {text} ")
    ngrams = [text[i : i + n][::-1] for n in (1, 3, 5) for i in range(len(text) - n + 1)]
    sums = [sum(ord(c) * HASH_FACTORS[i] for i, c in enumerate(ngram)) for ngram in ngrams]
    previous_bucket = 0
    for word in WORD_PATTERN.findall(text):
        total = sum(ord(c) * HASH_FACTORS[min(6 + i, 29)] for i, c in enumerate(word))
        sums += [total, total + HASH_FACTORS[5] * (previous_bucket + 1)]
        previous_bucket = get_bucket(total)
    return set(map(get_bucket, sums)) - {0}


def score_member(member, x):
    if member["kind"] == "linear":
        return np.clip(np.nan_to_num(x), -1000, 1000) @ member["coef"] + member["intercept"]
    if member["kind"] == "radial":
        x = np.nan_to_num(x)
        differences = member["anchors"].T - member["scale"] * x / np.sqrt(1 + (x / 5) ** 2)
        return member["bias"] + member["heights"] @ (1 + (differences**2).sum(axis=1)) ** -2
    if member["kind"] == "networks":
        x, outputs = np.nan_to_num(x), []
        inputs = np.append(x / np.sqrt(1 + (x / 5) ** 2) - member["center"], 1)
        for first, second, last in zip(*map(member.get, ("first", "second", "last")), strict=True):
            hidden = np.append(1, np.maximum(inputs @ first, 0)[1:])
            outputs.append(np.append(1, np.maximum(hidden @ second, 0)[1:]) @ last)
        return np.mean(outputs)
    total = 0.0
    for root in member["starts"][:-1]:
        node = root
        while root + member["left"][node] != node:
            value = x[member["feature"][node]]
            goes_right = (
                member["missing_right"][node]
                if np.isnan(value)
                else value > member["threshold"][node]
            )
            node = root + member["left"][node] + int(goes_right)
        total += float(member["value"][node])
    return total if member["kind"] == "boosted_trees" else np.log((total + 0.01) / (1.01 - total))
