from steppe.drivers.catalog import build_drivers


def test_a_driver_that_is_not_allowed_is_built_only_if_it_may_have_tasks(tmp_path):
    (tmp_path / "exec").mkdir()
    drivers = build_drivers({}, tmp_path, "raw_exec".__eq__)
    assert set(drivers) == {"envoy", "exec", "raw_exec"}
    assert drivers["docker"] is drivers["docker"]  # as when a stored launch names it
