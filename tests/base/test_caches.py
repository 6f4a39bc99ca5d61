from steppe.base.caches import SizedCache, sized_cache


def test_the_least_recently_used_go_once_the_bytes_are_used_up():
    cache = SizedCache(35_000)
    for key in "abc":
        cache.put(key, key.upper(), 10_000)
    cache.get("a")
    cache.put("c", "again", 10_000)
    cache.put("d", "D", 10_000)
    assert cache.put("huge", "H", 35_000) == "H"
    assert [cache.get(key) for key in (*"abcd", "huge")] == ["A", None, "again", "D", None]


def test_a_function_is_called_once_for_an_argument_that_fits():
    calls = []
    cached = sized_cache(1000, len)(calls.append)
    for text in ["short", "x" * 1000] * 2:
        assert cached(text) is None
    assert list(map(len, calls)) == [5, 1000, 1000]
