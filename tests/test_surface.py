"""What is released keeps working."""

from surface import PINNED, surface


def test_the_public_interface_is_the_pinned_one():
    pinned, now = set(PINNED.read_text("utf-8").splitlines()), set(surface())
    assert not pinned - now, "Programs rely on these. A line may only gain optional parameters or fields."
    assert not now - pinned, "These would be promised for good. Make them private, or run `python tests/surface.py`."
