import pytest


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def write(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write
