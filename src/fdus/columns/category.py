"""Categorical columns, which map each level to an integer code."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdus.columns.base import CONSTANT_REASON, EMPTY_REASON, IDENTIFIER_REASON, Column
from fdus.columns.digests import SALT_BYTES, DigestTable
from fdus.columns.keys import DEFAULT_KEY_RULE, SYNONYMS, KeyRule, infer_category_rule
from fdus.columns.options import ColumnOptions
from fdus.columns.summary import Summary
from fdus.data import cells as arrow
from fdus.data.formats import MAX_PYTHON_LOOP_VALUES, MISSING_TOKENS, match_pattern
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record
from fdus.utils.warning import emit_warning

# Duplicate rows do not explain a value that occurs this many times.
MIN_RECURRING_VALUE_COUNT = 4
# A level with fewer rows may identify a person, so a model file holds only its digest.
MIN_CLEAR_LEVEL_ROWS = 5
# So may an e-mail address, or a card, account or phone number, however many rows it has.
# Among fewer levels, such a text is a range like "25000-49999", or a shared address.
_MIN_PERSONAL_LEVEL_COUNT = 30
_PERSONAL_LEVEL_PATTERN = r"\S@\S+\.|(\d[ ()-]{0,2}){9}|\d{7}"
_UNSEEN_LEVEL = "\ufffd unseen"  # The graph input for any value that is not a level.
_EXTRA_CACHE_CAPACITY = 10_000  # For other spellings of the levels, and for unseen values.
# Arrow hashes all levels on each lookup, so it is only faster with this many texts per level.
_MIN_ARROW_LOOKUP_FRACTION = 0.05


def normalise_category(text: str | None) -> str:
    """Return `text` with case, whitespace and Unicode form normalised, or "" if it is missing."""
    return DEFAULT_KEY_RULE.normalise_text(text)


def find_distinct_keys(texts: pa.Array, key_rule: KeyRule = DEFAULT_KEY_RULE) -> list[str]:
    """Return the distinct results of `key_rule.normalise_text` on `texts`, sorted."""
    return _count_keys(texts, np.ones(len(texts)), key_rule)[0]


def _count_keys(
    texts: pa.Array, counts: np.ndarray, key_rule: KeyRule
) -> tuple[list[str], np.ndarray]:
    """Return `find_distinct_keys`, and the sum of the `counts` of each key's `texts`."""
    keys, indices = arrow.factorise_cells(key_rule.normalise_texts(texts))
    order = arrow.to_numpy(pc.sort_indices(keys)).astype(np.int64)
    return arrow.take_cells(keys, order).to_pylist(), np.bincount(indices, counts)[order]


class _CodeCache(dict[str | None, int]):
    """The codes of up to `capacity` raw texts, so that each is normalised only once."""

    def __init__(self, compute_code: Callable[[str | None], int], capacity: int) -> None:
        self._compute_code, self._capacity = compute_code, capacity

    def __missing__(self, text: str | None) -> int:
        code = self._compute_code(text)
        if len(self) < self._capacity and (code or len(text or "") < 100):
            self[text] = code
        return code


@dataclass(frozen=True, eq=False)
class CategoryColumn(Column):
    """A categorical column, in which `levels[i]` has the code `i + 1` and an unseen value has 0.

    `levels` are sorted texts, normalised by `key_rule`. A text that is no level gets the code of
    the level with the same key. `spellings` are the training texts that ONNX cannot normalise.

    `store` replaces the levels with `rare_codes` by digests with `salt`. After `load`, those levels
    are "", and `digest_tables` has the codes of their keys and of their aliases.
    """

    levels: list[str] = field(default_factory=list, repr=False)
    spellings: list[str] = field(default_factory=list, repr=False)
    key_rule: KeyRule = field(default=DEFAULT_KEY_RULE, repr=False)
    rare_codes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64), repr=False)
    salt: bytes = field(default=bytes(SALT_BYTES), repr=False)
    digest_tables: tuple[DigestTable, DigestTable] | None = field(default=None, repr=False)

    kind = "category"
    inference_order = 90

    @classmethod
    def recognise(cls, summary: Summary) -> bool:
        return True

    @classmethod
    def fit(cls, summary: Summary, options: ColumnOptions) -> Column:
        texts, counts = summary.texts, summary.counts
        key_rule = infer_category_rule(texts, counts, summary.n_rows > summary.n_present)
        singleton_count = summary.n_distinct - (counts > 1).sum()
        # If most values occur once they are identifiers or sentences, which a model must not store.
        if are_singletons_dropped := singleton_count > summary.n_present / 2:
            texts, counts = arrow.filter_cells(texts, counts > 1), counts[counts > 1]
        keys, key_counts = _count_keys(texts, counts, key_rule)
        if not keys or (summary.n_rows > summary.n_present and keys[0]):
            keys, key_counts = ["", *keys], np.append(0, key_counts)
        is_personal = match_pattern(arrow.from_strings(keys), _PERSONAL_LEVEL_PATTERN)
        is_personal = is_personal & (len(keys) >= _MIN_PERSONAL_LEVEL_COUNT)
        is_rare = (key_counts < MIN_CLEAR_LEVEL_ROWS) | is_personal
        is_rare[0] &= keys[0] != ""
        is_irregular = match_pattern(texts, r"  |[^\x00-\x7f]")
        irregular_texts = arrow.filter_cells(texts, is_irregular).to_pylist()
        spellings = sorted({text.strip(" ") for text in irregular_texts}.difference(keys))
        n_levels = len(keys) + singleton_count * are_singletons_dropped
        note, rare_codes = f"{n_levels:,} categories", 1 + np.flatnonzero(is_rare)
        return cls(summary.name, note, keys, spellings, key_rule, rare_codes)

    def get_exclusion_reason(self, summary: Summary) -> str:
        is_nearly_unique = summary.n_distinct >= min(0.95 * summary.n_rows, summary.n_rows - 1)
        if (
            is_nearly_unique
            and summary.n_distinct > 1
            and summary.counts.max() < MIN_RECURRING_VALUE_COUNT
        ):
            return IDENTIFIER_REASON
        if self.n_levels == 1 and self.parse_cells(summary.texts).all():
            return CONSTANT_REASON if self.levels[0] else EMPTY_REASON
        return ""

    @property
    def n_levels(self) -> int:
        return len(self.levels)

    @property
    def missing_code(self) -> int:
        return self._codes_by_key.get("", 0) if self.digest_tables else int(self.levels[0] == "")

    @property
    def is_kind_ambiguous(self) -> bool:
        is_numeric = match_pattern(self._level_array, r"^[-+]?[\d.,]+$")
        return 0 < is_numeric.sum() < self.n_levels - self.missing_code

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        """The code of each level whose text is known."""
        if self.digest_tables is None:
            return dict(zip(self.levels, count(1)))
        return {self.levels[code - 1]: code for code in self._clear_codes.tolist()}

    @cached_property
    def _clear_codes(self) -> np.ndarray:
        return np.delete(np.arange(1, self.n_levels + 1), self.rare_codes - 1)

    @cached_property
    def _level_array(self) -> pa.Array:
        """The keys of `_codes_by_key`."""
        return arrow.from_strings(list(self._codes_by_key) if self.digest_tables else self.levels)

    @cached_property
    def _code_lists_by_alias(self) -> dict[str, list[int]]:
        """The codes of the levels that have each canonical key that is not itself a level."""
        code_lists = defaultdict[str, list[int]](list)
        for key, code in self._codes_by_key.items():
            may_have_alias = key[:1] in "+-0" or "." in key or key.lower() in SYNONYMS
            if may_have_alias or self.key_rule.has_timestamps:
                alias = self.key_rule.canonicalise_text(key)
                if alias not in self._codes_by_key:
                    code_lists[alias].append(code)
        return code_lists

    @cached_property
    def _codes_by_alias(self) -> dict[str, int]:
        """The code for each canonical key that is not a level, and that only one level has."""
        code_lists = self._code_lists_by_alias
        return {alias: codes[0] for alias, codes in code_lists.items() if len(codes) == 1}

    @cached_property
    def _has_yes_and_no(self) -> bool:
        return all(map(self._find_level_code, ("yes", "no")))

    @cached_property
    def _code_cache(self) -> _CodeCache:
        return _CodeCache(self._compute_code, 2 * self.n_levels + _EXTRA_CACHE_CAPACITY)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def normalise_text(self, text: str | None) -> str:
        """Return `text` in the form that `levels` have."""
        return self.key_rule.normalise_text(text)

    def _compute_code(self, text: str | None) -> int:
        key = self.normalise_text(text)
        if code := self._find_level_code(key):
            return code
        canonical_key = self.key_rule.canonicalise_text(key)
        if canonical_key == key and self.digest_tables:  # This saves a digest.
            return self._find_alias_code(key)
        return self._find_canonical_code(canonical_key)

    def _find_level_code(self, key: str) -> int:
        code = self._codes_by_key.get(key, 0)
        return code if code or not self.digest_tables else self.digest_tables[0].find_code(key)

    def _find_canonical_code(self, key: str) -> int:
        return self._find_level_code(key) or self._find_alias_code(key)

    def _find_alias_code(self, key: str) -> int:
        code = self._codes_by_alias.get(key, 0)
        return self.digest_tables[1].find_code(key, code) if self.digest_tables else code

    def value(self, cell: Any) -> float:
        if isinstance(cell, str):
            return self._code_cache[cell]
        if isinstance(cell, bool | np.bool_) and self._has_yes_and_no:
            emit_warning(
                f"Column {self.name!r} held 'yes' and 'no' in training, and now holds booleans. "
                "True is read as 'yes'."
            )
        return self._code_cache[arrow.format_cell(cell)]

    def parse_cells(self, cells: pa.Array) -> np.ndarray:
        if pa.types.is_boolean(cells.type):
            return super().parse_cells(cells)
        distinct_cells, indices = arrow.factorise_cells(cells)
        codes = self._look_up_codes(arrow.as_text(distinct_cells))
        return np.append(codes, self._code_cache[None])[indices]

    def _look_up_codes(self, texts: pa.Array) -> np.ndarray:
        """Return the codes of distinct `texts`, as floats of shape (n_texts,).

        If there are many, Arrow first finds those that equal a level, in ASCII lower case if the
        rule ignores case. The digests of the others are then looked up together.
        """
        codes = np.zeros(len(texts))
        if len(texts) > max(MAX_PYTHON_LOOP_VALUES, _MIN_ARROW_LOOKUP_FRACTION * self.n_levels):
            candidates = texts if self.key_rule.is_case_sensitive else pc.ascii_lower(texts)
            codes += 1 + arrow.to_numpy(pc.index_in(candidates, self._level_array), -1)
            if self.digest_tables:
                codes[codes > 0] = self._clear_codes[codes[codes > 0].astype(np.int64) - 1]
                keys = arrow.filter_cells(candidates, codes == 0).to_pylist()
                codes[codes == 0] = self.digest_tables[0].find_codes([key or "" for key in keys])
            texts = arrow.filter_cells(texts, codes == 0)
        codes[codes == 0] = [self._code_cache[text] for text in texts.to_pylist()]
        return codes

    def with_level_names(self, cells: pa.Array, codes: np.ndarray) -> Self:
        """Return the column with its digested levels named by `cells`, which parse to `codes`."""
        levels = list(self.levels)
        distinct_codes, rows = np.unique(codes.astype(np.int64), return_index=True)
        texts = arrow.as_text(arrow.take_cells(arrow.decode_dictionary(cells), rows)).to_pylist()
        for index in np.flatnonzero(np.isin(distinct_codes, self.rare_codes)):
            level_index = distinct_codes[index] - 1
            levels[level_index] = levels[level_index] or self.normalise_text(texts[index])
        return replace(self, levels=levels)

    def store(self) -> dict[str, Any]:
        """Return `levels` and `spellings` concatenated in UTF-8, with end offsets in characters.

        A rare level is an empty text, and its column has no `spellings`.
        """
        texts = [*self.levels, *([] if len(self.rare_codes) else self.spellings)]
        for code in self.rare_codes.tolist():
            texts[code - 1] = ""
        end_offsets = np.cumsum([len(text) for text in texts], dtype=np.uint32)
        concatenated = np.frombuffer("".join(texts).encode(), np.uint8)
        document = {"n_levels": self.n_levels, "text": concatenated, "ends": end_offsets}
        if len(self.rare_codes):
            levels, aliases = self.digest_tables or self._build_digest_tables()
            salt = np.frombuffer(self.salt, np.uint8)
            document["rare"] = {"salt": salt, "levels": levels.store(), "aliases": aliases.store()}
        has_rule = self.key_rule != DEFAULT_KEY_RULE
        return document | ({"key_rule": self.key_rule.store()} if has_rule else {})

    def _build_digest_tables(self) -> tuple[DigestTable, DigestTable]:
        """Return the tables of the rare levels and of their aliases. An ambiguous alias has 0."""
        rare_codes = set(self.rare_codes.tolist())
        level_codes = {self.levels[code - 1]: code for code in rare_codes}
        alias_codes = {
            alias: self._codes_by_alias.get(alias, 0)
            for alias, codes in self._code_lists_by_alias.items()
            if not rare_codes.isdisjoint(codes)
        }
        return (
            DigestTable.from_codes(level_codes, self.salt),
            DigestTable.from_codes(alias_codes, self.salt),
        )

    @classmethod
    def load(cls, name: str, note: str, record: Record) -> Self:
        concatenated = record.array("text", "uint8").tobytes().decode(errors="replace")
        offsets = [0, *record.array("ends", "uint32", high=len(concatenated)).tolist()]
        record.check_field(offsets == sorted(offsets), "ends", "be in ascending order")
        texts = [concatenated[start:stop] for start, stop in pairwise(offsets)]
        levels = texts[: record.get_count("n_levels", len(texts))]
        has_rule = record.has_value("key_rule")
        key_rule = KeyRule.load(record.get_child("key_rule")) if has_rule else DEFAULT_KEY_RULE
        column = cls(name, note, levels, texts[len(levels) :], key_rule)
        if record.has_value("rare"):
            column = column._with_digests(record.get_child("rare"))
        clear_levels = [levels[code - 1] for code in column._clear_codes.tolist()]
        is_sorted = levels and all(first < second for first, second in pairwise(clear_levels))
        record.check_field(is_sorted, "text", "hold distinct levels in order")
        return column

    def _with_digests(self, record: Record) -> Self:
        """Return the column with the rare levels that `store` wrote to `record`."""
        salt = record.array("salt", "uint8", (SALT_BYTES,)).tobytes()
        levels = DigestTable.load(record.get_child("levels"), salt, 1, self.n_levels)
        aliases = DigestTable.load(record.get_child("aliases"), salt, 0, self.n_levels)
        rare_codes = np.flatnonzero(np.bincount(levels.codes))
        record.check_field(
            0 < len(rare_codes) == len(levels.codes), "levels", "have distinct codes"
        )
        return replace(self, rare_codes=rare_codes, salt=salt, digest_tables=(levels, aliases))

    def build_onnx_inputs(self, codes: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
        """Return the graph's input for the parsed `codes`. `names` are those of all columns."""
        if not len(self.rare_codes):
            return {self.name: np.array([_UNSEEN_LEVEL, *self.levels], object)[codes.astype(int)]}
        input_name = f"{self.name}.code"
        while input_name in names:  # As in `Graph.reserve_name`.
            input_name += "_"
        return {input_name: codes.astype(np.int64)}

    def export(self, graph: Graph) -> tuple[str, None]:
        if len(self.rare_codes):
            # ONNX cannot hash a string. The input has another name, so that raw values are
            # rejected even if they are integers, and Gather rejects a code above `n_levels`.
            codes = graph.add_input(graph.reserve_name(f"{self.name}.code"), np.int64)
            return graph("Gather", graph("Range", 0.0, self.n_levels + 1.0, 1.0), codes), None
        # The extra row keeps the shapes below fixed when there are no rows, or only empty ones.
        texts = graph("Concat", np.array(["x"]), graph.add_input(self.name, str), axis=0)
        if not self.key_rule.is_case_sensitive:
            texts = graph("StringNormalizer", texts, case_change_action="LOWER", locale="C")
        trimmed = graph("StringSplit", graph("Reshape", texts, [-1]), n_outputs=2, maxsplit=0)
        codes_by_text = self._build_onnx_codes()
        codes = graph(
            "LabelEncoder",
            graph("Slice", graph("Reshape", trimmed, [-1]), [1], [np.iinfo(np.int64).max]),
            keys_strings=list(codes_by_text),
            values_int64s=list(codes_by_text.values()),
            default_int64=0,
        )
        return graph.add_cast(codes, float), None

    def _build_onnx_codes(self) -> dict[str, int]:
        """Return the codes by text as the graph normalises it: trimmed, with A to Z in lower case.

        A case-sensitive column is only trimmed. ONNX does no other normalisation on every platform,
        so other spellings get an entry each.
        """
        rule, tokens = self.key_rule, [*sorted(MISSING_TOKENS), *SYNONYMS]
        texts = [*self.levels, *self.spellings, *tokens, *self._codes_by_alias]
        for key in self.levels:
            if not key.isascii():
                texts += [key.upper(), key.title(), key.capitalize()]
            elif rule.canonicalise_text(key).isdecimal():
                texts.append(f"{rule.canonicalise_text(key)}.0")
        if rule.is_case_sensitive:
            texts += [*map(str.upper, tokens), *map(str.title, tokens), "NaN"]
            return {text.strip(" "): self._compute_code(text) for text in texts}
        return {
            text.strip(" ").encode().lower().decode(): self._compute_code(text) for text in texts
        }
