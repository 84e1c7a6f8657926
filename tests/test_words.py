from primlab.words import format_bytes, printable, seconds, three_digits


def test_numbers_have_three_digits():
    assert [*map(three_digits, (0, 0.01234, 9.996, 99.97, 12345.6))] == [
        "0",
        "0.0123",
        "10.0",
        "100",
        "12346",
    ]
    assert [*map(seconds, (2e-8, 9.9996e-4, 61.0))] == ["20.0 ns", "1.00 ms", "61.0 s"]
    assert [*map(format_bytes, (999, 999_600, 1_234_567))] == ["999 B", "1 MB", "1.23 MB"]


def test_what_cannot_be_printed_is_replaced():
    assert printable("a\x1b\tb\udcff é\n") == "a\ufffd b\ufffd é "
