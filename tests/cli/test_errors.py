import re

import pytest

from celery_watermarks.cli import watermarks
from devtools.servers import HOST

COMMANDS = ["status", "scheduled", "peek", "doctor", "set", "set * --hard 1", "pause celery"]


def only_line(project, command):
    result = project.watermarks(*command.split(), "--json")
    assert result.exit_code == 1
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    assert "secret" not in line
    return line


def test_redis_down(make_project, server):
    project = make_project()
    server.kill()
    for command in COMMANDS:
        assert f"{HOST}:{server.port} is unavailable" in only_line(project, command)
    run = project.celery("watermarks", "status")
    assert (run.returncode, len(run.stderr.splitlines())) == (1, 1)


@pytest.mark.parametrize("credentials", [":secret@", "nobody:secret@", ""])
def test_a_wrong_password(make_project, server, client, credentials):
    client.config_set("requirepass", "another")
    project = make_project(broker_url=f"watermarks://{credentials}{HOST}:{server.port}/0")
    for command in COMMANDS:
        assert re.search("password|authentication", only_line(project, command).lower())


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("redis://:secret@{host}:{port}/0", "does not start with watermarks://"),
        ("watermarks+resid://:secret@{host}:{port}/0", "scheme is not supported"),
        ("watermarks://:secret@{host}:port/0", "port"),
        ("watermarks://:secret@{host}:99999/0", "port"),
        ("watermarks://:secret/x@{host}:{port}/0", "URL"),
        ("watermarks://:secret@[{host}:{port}/0", "URL"),
        ("watermarks://:secret@{host}:{port}/zero", "database"),
        ("watermarks://{host}:{port}/99", "DB index"),
        ("watermarks+cluster://{host}:{port}/0", "luster"),
    ],
)
def test_a_wrong_url(make_project, server, url, said):
    project = make_project(broker_url=url.format(host=HOST, port=server.port))
    for command in COMMANDS:
        assert said in only_line(project, command)


def test_the_exporter_does_not_start_with_a_wrong_setting(make_project):
    assert "Did you mean 'hard'" in only_line(make_project({"*": {"hrad": 1}}), "exporter")


def test_every_command_takes_json():
    def leaves(command):
        if not hasattr(command, "list_commands"):
            return [command]
        children = (command.get_command(None, name) for name in command.list_commands(None))
        return [leaf for child in children for leaf in leaves(child)]

    without = [c.name for c in leaves(watermarks) if not any("--json" in p.opts for p in c.params)]
    assert without == []
