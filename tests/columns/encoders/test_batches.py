"""Texts are padded only for a network that takes an attention mask."""

from fdus.columns.encoders.texts import _iter_batches


def test_batches_without_padding_have_one_length():
    lengths = [3, 9, 3, 5, 9, 3]
    batches = list(_iter_batches(lengths, can_pad=False))
    assert [sorted(batch) for batch in batches] == [[1, 4], [3], [0, 2, 5]]
    assert len(list(_iter_batches(lengths, can_pad=True))) == 1
