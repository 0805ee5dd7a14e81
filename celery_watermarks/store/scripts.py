"""Loads the scripts in `lua/`, and writes the Lua that gives their keys and arguments names.

A script declares what it takes and uses, in lines that may end with `-- a comment`:

`--args a b:number c:flag`  Arguments, which it reads as `args.a`. Strings, unless a type follows.
                            A `number?` is nil if the caller gives ''.
`--list rows a b:number`    Any number of rows, read as `args.rows[i].a`. With one field, a row is
                            just that value.
`--keys a b rest...`        Keys that are not a queue's, as local variables. They follow the queues'
                            keys, and are nil if the caller leaves them out.
`--include a b`             Pulls in `lua/include/a.lua` and `b.lua`, unless they are in scope.

A queue's keys are `queue_keys(position).<part>`. A script is given only the parts that it mentions.

Redis defines a script's functions again on every call, and a dozen cost as much as a command.
So functions that a script never uses are left out, constants are written in where they are used,
and an `--include` inside a block costs nothing until that block runs. A function that a table
exports, in a line `name = name,`, is used only if some call's result is asked for `.name`.
"""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from textwrap import indent
from typing import Literal, NamedTuple

from celery_watermarks.store.keys import QUEUE_PARTS

# At `maxmemory` Redis refuses a script unless it is flagged. Only new work may be refused there.
Flags = Literal["allow-oom", "no-writes", ""]

# Not on first use: it imports modules, and a fork in the middle of that leaves them half made.
_LUA = files("celery_watermarks.store") / "lua"
_INCLUDE = re.compile(r" *--include (.+)")
_DECLARATION = re.compile(r"^ *--(args|list|keys) ([\w:.? ]+)", re.MULTILINE)
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)
_FUNCTION = re.compile(r"( *)local function (\w+)\(")
_CONSTANTS = re.compile(r"^ *local ([A-Z_, ]+) = ((?:[\d. *^,]|'[^',]*')+)\n", re.MULTILINE)
# A string is matched too, and so left alone.
_CAPITALS = re.compile(r"'[^'\n]*'|\b[A-Z][A-Z_]+\b")
_EXPORT = re.compile(r" *(\w+) = \1,$")
_USE = re.compile(r"\)\.\w+|(?<![\w.'])(?<!local function )\w+")
# Adding zero makes a number in half the time that `tonumber` takes.
_READERS = {"": "{}", "number": "{} + 0", "number?": "tonumber({})", "flag": "{} == '1'"}


class Field(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True)
class Script:
    name: str
    source: str
    sha: str
    parts: tuple[str, ...]
    """The keys that it needs of each queue."""
    arguments: tuple[Field, ...]
    lists: tuple[tuple[str, tuple[Field, ...]], ...]
    """Each list's name and fields. In ARGV each follows the arguments, as its length and rows."""


@cache
def script(name: str, flags: Flags = "allow-oom") -> Script:
    text = _expand(name, set())
    declared: dict[str, list[list[str]]] = {"args": [], "list": [], "keys": []}
    for kind, words in dict.fromkeys(_DECLARATION.findall(text)):
        declared[kind].append(words.split())
    arguments = _fields([word for words in declared["args"] for word in words])
    lists = tuple((words[0], _fields(words[1:])) for words in declared["list"])
    keys = [word for words in declared["keys"] for word in words]

    body = _with_constants_inlined(_without_unused_functions(_COMMENT.sub("", text)))
    mentioned = set(re.findall(r"\bkeys\.(\w+)", body))
    parts = tuple(part for part in QUEUE_PARTS if part in mentioned)
    bindings = [*_bind_keys(parts, keys), *_bind_arguments(arguments, lists)]
    source = "\n".join([f"#!lua flags={flags}", *bindings, body])
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    return Script(name, source, sha, parts, arguments, lists)


def _expand(path: str, in_scope: set[str]) -> str:
    """The file's text, with those that it includes. Adds to `in_scope` what stays in scope."""
    lines, blocks = [], [(0, in_scope)]
    for line in filter(None, (_LUA / f"{path}.lua").read_text("utf-8").splitlines()):
        depth = _depth(line)
        # What a block includes is gone at the end of that block.
        while blocks[-1][0] > depth:
            blocks.pop()
        if not (directive := _INCLUDE.match(line)):
            lines.append(f"{line}\n")
            continue
        if blocks[-1][0] < depth:
            blocks.append((depth, set(blocks[-1][1])))
        included = blocks[-1][1]
        for name in directive[1].split():
            if name not in included:
                included.add(name)
                lines.append(indent(_expand(f"include/{name}", included), " " * depth))
    return "".join(lines)


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _without_unused_functions(body: str) -> str:
    """A block ends at the next line that is indented less, and a function at its `end`."""
    lines, mentions = body.splitlines(), defaultdict(list)
    functions = {name for _, name in _FUNCTION.findall(body)}
    for number, line in enumerate(lines):
        for name in _USE.findall(line):
            mentions[name].append(number)

    def is_used(name: str, start: int, stop: int) -> bool:
        return any(start <= number < stop and lines[number] for number in mentions[name])

    # The lines at which the blocks around the current line end, each with its depth.
    ends = [(-1, len(lines))]
    # A function comes before its callers, so going backwards finds what only unused ones call.
    for start, line in reversed(list(enumerate(lines))):
        depth = _depth(line)
        while ends[-1][0] >= depth:
            ends.pop()
        if function := _FUNCTION.match(line):
            stop = lines.index(f"{function[1]}end", start) + 1
            if not is_used(function[2], stop, ends[-1][1]):
                lines[start:stop] = [""] * (stop - start)
        elif (export := _EXPORT.match(line)) and export[1] in functions:
            lines[start] = line if is_used(f").{export[1]}", 0, len(lines)) else ""
        ends.append((depth, start))
    return "\n".join(filter(None, lines))


def _with_constants_inlined(body: str) -> str:
    """Each local that a function uses makes it dearer to define. A name has only one value."""
    constants: dict[str, str] = {}

    def take(line: re.Match[str]) -> str:
        for name, value in zip(line[1].split(", "), line[2].split(", "), strict=True):
            if constants.setdefault(name, f"({value})") != f"({value})":
                raise ValueError(f"The constant {name} has two values.")
        return ""

    body = _CONSTANTS.sub(take, body)
    return _CAPITALS.sub(lambda word: constants.get(word[0], word[0]), body)


def _fields(words: list[str]) -> tuple[Field, ...]:
    return tuple(Field(*word.partition(":")[::2]) for word in words)


def _bind_keys(parts: tuple[str, ...], names: list[str]) -> list[str]:
    lines, after_queues = [], ""
    if parts:
        table = ", ".join(f"{part} = KEYS[at + {n}]" for n, part in enumerate(parts, 1))
        lines += [
            "local function queue_keys(position)",
            f"  local at = (position - 1) * {len(parts)}",
            f"  return {{ {table} }}",
            "end",
        ]
        if len(names) >= len(parts):
            raise ValueError(f"The keys {names} could be taken for another queue's.")
        after_queues = f"#KEYS - #KEYS % {len(parts)} + "
    for n, name in enumerate(names, 1):
        at = f"{after_queues}{n}"
        value = f"{{ unpack(KEYS, {at}) }}" if name.endswith("...") else f"KEYS[{at}]"
        lines.append(f"local {name.rstrip('.')} = {value}")
    return lines


def _bind_arguments(
    arguments: tuple[Field, ...], lists: tuple[tuple[str, tuple[Field, ...]], ...]
) -> list[str]:
    def read(field: Field, at: object) -> str:
        return _READERS[field.type].format(f"ARGV[{at}]")

    entries = [f"{field.name} = {read(field, n)}" for n, field in enumerate(arguments, 1)]
    entries += [f"{name} = {{}}" for name, _ in lists]
    lines = ["local ARGV = ARGV", f"local args = {{ {', '.join(entries)} }}"]
    lines += ["do", f"  local at = {len(arguments)}"]
    for name, fields in lists:
        named = ", ".join(f"{f.name} = {read(f, f'at + {n}')}" for n, f in enumerate(fields, 1))
        row = f"{{ {named} }}" if len(fields) > 1 else read(fields[0], "at + 1")
        step = f"args.{name}[i], at = {row}, at + {len(fields)}"
        lines += ["  at = at + 1", f"  for i = 1, ARGV[at] + 0 do {step} end"]
    return [*lines, "end"]
