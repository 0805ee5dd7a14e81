import pytest


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        (
            {},
            "(at least once, 5 starts), the ceiling on sends from tasks, whole groups. Off: none.",
        ),
        ({"task_acks_late": False}, "(acks_late is off)"),
        ({"install": False}, "(call install(app))"),
    ],
)
def test_a_worker_says_which_guarantees_it_gives(make_project, settings, says):
    worker = make_project(**settings).worker()

    worker.wait_for_log(says)
    assert worker.log().count("Guarantees on") == 1
