"""Paddle 2.6 breaks zlib when it is imported first, and recordings, exports and plots need it."""

import pytest


@pytest.mark.paddle(2)
def test_zlib_works_when_paddle_was_imported_first(python):
    script = """
        import paddle
        import featscope
        import zlib

        text = bytes(range(256)) * 1000
        assert zlib.decompress(zlib.compress(text)) == text
        assert zlib.crc32(b"123456789") == 0xCBF43926
    """
    python(script)
