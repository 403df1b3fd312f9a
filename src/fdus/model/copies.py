"""The copies among a fit's sampled rows, and the message about an id that fixes the label."""

import re
from collections.abc import Collection

from fdus.columns.schema import LeftOutWarning, Schema
from fdus.columns.summary import ID_NAME_PATTERN
from fdus.data.sampling import WeightedSample
from fdus.data.splits.copies import CopyFinder
from fdus.features.base import EncodedRows
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.warning import emit_warning

_ENTITY_NAME_PATTERN = re.compile(
    r"(customer|client|user|account|member|patient|subject|person|device|card|e-?mail|phone"
    r"|msisdn|iban)(.?name)?$",
    re.IGNORECASE,
)


def find_copies(
    schema: Schema, encoded: EncodedRows, sample: WeightedSample, entities: Collection[str]
) -> CopyFinder:
    """Return the finder of the copies in the source of `sample`.

    `groups` and `entities` state which rows belong together, so with them no id is inferred.
    """
    columns = [schema.columns[j] for j in schema.input_indices]
    infers_ids = sample.block.group is None and not entities and not schema.is_wide
    return CopyFinder.fit(
        encoded,
        sample.block.y,
        sample.weight,
        sample.class_counts.n_rows,
        infers_ids,
        category_indices={j for j, column in enumerate(columns) if column.n_levels},
        named_id_indices={
            j
            for j, column in enumerate(columns)
            if ID_NAME_PATTERN.search(column.name) or _ENTITY_NAME_PATTERN.search(column.name)
        },
    )


def describe_label_ids(schema: Schema, copy_finder: CopyFinder, has_time: bool) -> Message | None:
    """Return the message that names the first id that fixes the label, or None if there is none."""
    if not copy_finder.ids:
        return None
    names = [schema.names[schema.input_indices[j]] for j in copy_finder.ids[0]]
    groups = Parameter("groups", names[0] if len(names) == 1 else Placeholder("COLUMN"))
    finding = (
        f"Rows with the same {' and '.join(map(repr, names))} have the same label, as after a join."
    )
    if has_time:
        return Message(
            t"{finding} The model can look up a later row's label in the earlier rows. If that "
            t"label would not be known yet, pass {groups}."
        )
    return Message(
        t"{finding} They are kept in one fold, so the model and its scores are for new values. "
        t"If new rows will have the same ones, pass {Parameter('time')}, or other "
        t"{Parameter('groups')}."
    )


def warn_if_id_fixes_label(schema: Schema, copy_finder: CopyFinder, has_time: bool) -> None:
    if message := describe_label_ids(schema, copy_finder, has_time):
        emit_warning(message, LeftOutWarning)
