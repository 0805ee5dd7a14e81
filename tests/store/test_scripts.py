"""The loader of scripts, and the rules that keep the Lua in order."""

import re
from pathlib import Path

import pytest

from celery_watermarks import store
from celery_watermarks.store import scripts
from celery_watermarks.store.redis.server import evaluate

LUA = Path(store.__file__).parent / "lua"
SOURCES = {
    path.relative_to(LUA).with_suffix("").as_posix(): re.sub("--.*", "", path.read_text())
    for path in LUA.rglob("*.lua")
}
SCRIPTS = sorted(name for name in SOURCES if not name.startswith("include/"))


def files_with(pattern):
    return [name for name, source in SOURCES.items() if re.search(pattern, source)]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a script from its source, and those of the files that it includes."""

    def load(source, **included):
        (tmp_path / "include").mkdir()
        (tmp_path / "main.lua").write_text(source)
        for name, text in included.items():
            (tmp_path / f"include/{name}.lua").write_text(text)
        monkeypatch.setattr(scripts, "_LUA", tmp_path)
        return scripts.script.__wrapped__("main")

    return load


def test_one_file_names_the_keys_of_the_ready_set():
    assert files_with(r"keys\.(ready|exempt)\b") == ["include/plain_ready"]


def test_one_file_names_the_leases_and_ends_them_in_one_place():
    assert files_with(r"keys\.(flow_)?leased\b") == ["include/lease"]
    assert SOURCES["include/lease"].count("ZREM") == 2


def test_no_script_reads_a_key_or_an_argument_by_its_position():
    assert files_with(r"\b(ARGV|KEYS)\b") == []


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_compiles_and_reads_only_arguments_that_it_declares(client, name):
    script = scripts.script(name)
    declared = {name for name, _ in (*script.arguments, *script.lists)}
    body = script.source.partition("local args = ")[2]

    assert client.script_load(script.source) == script.sha
    assert set(re.findall(r"\bargs\.(\w+)", body)) <= declared


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_function_that_a_script_calls_is_in_scope(name):
    """Redis would find a missing one only when a rare branch ran, and not roll back."""
    scopes = [(0, {"assert", "ipairs", "next", "pairs", "pcall", "select", "type", "unpack"})]
    scopes[0][1].update({"tonumber", "tostring", "function", "accept", "next_head"})
    for line in scripts.script(name).source.splitlines():
        indent = len(line) - len(line.lstrip())
        scopes = [scope for scope in scopes if scope[0] <= indent]
        scopes.append((indent, set(re.findall(r"local function (\w+)", line))))
        called = set(re.findall(r"(?<![\w.])(\w+)\(", re.sub("'[^']*'", "", line)))
        assert not called.difference(*(names for _, names in scopes)), line


def test_arguments_lists_and_keys_reach_a_script_by_name(load, make_store):
    script = load(
        "--keys first rest...\n"
        "--args text amount:number  -- Not an argument.\n"
        "--args on:flag off:flag\n"
        "--list rows name size:number\n"
        "--list none value\n"
        "--list ids id\n"
        "return cjson.encode({ first, rest, args.text, args.amount, args.on, args.off,\n"
        "  args.rows[2].name, args.rows[2].size, #args.none, args.ids })\n"
    )
    rows = [{"name": "a", "size": 1}, {"size": 2, "name": "b"}]
    given = {"ids": ["x", "y"], "none": [], "rows": rows, "off": False, "on": True, "amount": 7}

    reply = make_store().session.server.run(evaluate(script, ["k", "l", "m"], text="t", **given))

    assert reply == b'["k",["l","m"],"t",7,true,false,"b",2,0,["x","y"]]'


@pytest.mark.parametrize("arguments", [{}, {"lasts_ms": 1, "other": 2}])
def test_a_call_must_give_the_declared_arguments(arguments):
    with pytest.raises(TypeError, match=r"take_turn\.lua"):
        evaluate(scripts.script("take_turn"), ["turn"], **arguments)


def test_unused_functions_and_their_keys_are_left_out(load):
    functions = (
        "local function indirect(q)\n  return q.keys.dead\nend\n"
        "local function unused(q)\n  if q then\n    return indirect(q)\n  end\nend\n"
        "local function used(q)\n  return q.keys.meta\nend\n"
    )

    script = load("--include some\nreturn used({ keys = queue_keys(1) })\n", some=functions)

    assert re.findall(r"function (\w+)", script.source) == ["queue_keys", "used"]
    assert script.parts == ("meta",)


def test_a_block_includes_a_file_once_and_keeps_only_what_it_uses_itself(load):
    both = "local function first()\nend\nlocal function second()\nend\n"
    source = (
        "do\n  --include both\n  --include both\n  first()\nend\n"
        "do\n  --include both\n  second()\nend\n"
    )

    script = load(source, both=both)

    assert re.findall(r"function (\w+)", script.source) == ["first", "second"]
