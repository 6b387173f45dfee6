from collector.live import sink


def test_a_flood_keeps_its_start_and_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "_HEAD_BYTES", 4)
    monkeypatch.setattr(sink, "_TAIL_BYTES", 7)
    log = sink.OutputLog(tmp_path / "log.txt")
    for piece in (b"hello", *[b"y\n"] * 1000, b"PASSED\n"):
        log.add(piece)
    assert list(log.lines()) == ["hello\n", "[2,000 bytes of output left out]\n", "PASSED\n"]
