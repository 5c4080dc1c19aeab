"""What is known of programs: which only read, which run another, and which run what nobody can see."""

import re
from collections.abc import Sequence

from nightcrew.policy.acts import HOLE, MANY

_READERS = re.compile(
    r":|basename|cat|cd|cmp|comm|cut|df|diff|dirname|du|echo|[ef]?grep|exit|false|free|head|id|jq|ls|md5sum|nl|nproc"
    r"|paste|printenv|ps|pwd|readlink|realpath|rev|seq|sha\d+sum|sleep|stat|tac|tail|tr|true|type|uname|uptime|wc"
    r"|which|whoami"
)
# These only read if their arguments, each followed by a line break, fit the pattern.
_READERS_IF = {
    "command": r"-[vV]\n.*",
    "date": r"((-u|--utc|-R|-I\w*|--iso-8601\S*|\+[^\n]*|-d\n[^\n]*|--date=[^\n]*)\n)*",
    "env": r"",
    "find": r"((?!-(exec|ok|delete|fprint|fls))[^\n]*\n)*",
    "git": r"(--no-pager\n|-C\n[^\n]*\n)*"
    r"((status|log|diff|show|blame|rev-parse|ls-files)\n((?!--(ou|ext|he)|-O)[^\n]*\n)*"
    r"|(branch|remote|tag)\n((-a|-r|-vv?|--list|--show-current)\n)*)",
    "hostname": r"",
    "printf": r"(?!-)(?![^\n]*%[^a-zA-Z%]*[hlLjzt]*n).*",
    "rg": r"((?!--(pre|hostname))[^\n]*\n)*",
    "sed": r"-n\n[\d,$]+p\n((?!-)[^\n]*\n)*",
    "set": r"(-[eu]+\n|-[eu]*o\npipefail\n)+",
    "sort": r"((?!-\w*o|--(o|co))[^\n]*\n)*",
    "uniq": r"(-[cdiu]+\n)*((?!-)[^\n]*\n)?",
}
# What may stand between a wrapper and the command that it runs.
_WRAPPERS = {
    "builtin": r"",
    "busybox": r"",
    "command": r"(-p\n)?",
    "doas": r"(-n\n|-u\n[^\n]*\n)*",
    "env": r"(-i\n|-u\n[^\n]*\n)*",
    "exec": r"",
    "nice": r"(-n\n-?\d+\n|-n?\d+\n)?",
    "nohup": r"",
    "setsid": r"(-[fw]\n)*",
    "stdbuf": r"(-[ioe]\w+\n)+",
    "sudo": r"(-[nEH]\n|-[ug]\n[^\n]*\n)*",
    "time": r"(-p\n)?",
    "timeout": r"(-[ks]\n\w+\n|--[a-z-]+=\w+\n|--foreground\n|--preserve-status\n)*[\d.]+[smhd]?\n",
    "xargs": r"(-[0rt]\n|-[nPL]\n?\d+\n|-I\n?\{\}\n)*",
}
_READS_CONTENT = re.compile(
    r"cat|cmp|comm|cut|diff|[ef]?grep|git|head|jq|md5sum|nl|paste|rev|rg|sed|sha\d+sum|sort|tac|tail|uniq|wc"
)
# With these, a read-only command finds what to read by itself.
_READS_UNSEEN = {
    "diff": r"^--(from|to)-file",
    "jq": r"\b(import|include)\b|^-\w*f|^--from",
    "ps": r"^[a-zA-Z]*e|environ",
    "rg": r"^-\w*L|^--fol",
    **dict.fromkeys(("grep", "egrep", "fgrep"), r"^-\w*R|^--der"),
}
_SUMMARY = r"--(stat|shortstat|numstat|name-only|name-status)"
_OF_COMMITS = (
    r"--(oneline|graph|all|decorate|reverse|no-merges|cached|since|until|after|author|format|pretty|date|max-count)"
)
_WITHOUT_CONTENT = re.compile(
    r"(--no-pager\n|-C\n[^\n]*\n)*((branch|remote|tag|rev-parse|ls-files)\n.*|status\n((?!-\w*v|--v)[^\n]*\n)*"
    rf"|(log|diff(?=.*\n{_SUMMARY}\n))\n(({_SUMMARY}|{_OF_COMMITS}(=[^\n]*)?|-n?\d*|--|[^-][^\n]*)\n)*)",
    re.DOTALL,
)
_SUBCOMMANDS = {"git", "hg", "cargo", "go", "make", "pip", "poetry", "systemctl", "kubectl", "helm", "terraform"}
_SUBCOMMANDS |= {"npm", "pnpm", "yarn", "uv", "docker", "gh", "glab", "brew", "apt", "apt-get", "restic", "rclone"}
RAISES_RIGHTS = ("sudo", "doas")
_SHELL = re.compile(r"(ba|da|a)?sh")
_OPAQUE = re.compile(
    r"(ba|da|a|z|k|c|tc|fi)?sh|\.|source|eval|trap|alias|hash|enable|shopt|set|let|declare|typeset|local|readonly"
    r"|mapfile|readarray|getopts|fc|bind|compgen|complete|coproc|jobs|su|ssh|watch|parallel|script|flock|chroot|at"
    r"|batch|[gmn]?awk|if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function|test|\[\[?"
)
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|node|php|lua|deno|bun)[\d.]*")
_HARMLESS_VARIABLE = re.compile(r"LANG|LC_[A-Z]+|TZ|CI|NO_COLOR|TERM|COLUMNS")
_STEERING_VARIABLE = re.compile(
    r"PATH|CDPATH|HOME|ENV|IFS|PS\d|SHELLOPTS|PROMPT_COMMAND|S?RANDOM|OPTIND|HISTCMD|SECONDS|LINENO"
    r"|(BASH|LD_|DYLD_|GIT_CONFIG|NIGHTCREW_)\w*"
)


def _lines(arguments: Sequence[str]) -> str:
    return "".join(argument.replace("\n", " ") + "\n" for argument in arguments)


def only_reads(program: str, arguments: Sequence[str]) -> bool:
    if program in ("test", "[", "[["):
        return _is_a_plain_test(program, arguments)
    if program in _READERS_IF:
        seen = _lines(arguments[:1] if program == "printf" else arguments)
        return HOLE not in seen and bool(re.fullmatch(_READERS_IF[program], seen, re.DOTALL))
    return bool(_READERS.fullmatch(program))


def contents_read(program: str, arguments: Sequence[str]) -> tuple[list[str], list[str], bool]:
    """Of a read-only command: the files and the whole folders that it may read, and whether it may read others."""
    unseen = bool(re.search(rf"(?m)^--?files0|{_READS_UNSEEN.get(program, '(?!)')}", _lines(arguments)))
    if not _READS_CONTENT.fullmatch(program):
        return [], [], unseen
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = [word for word in arguments[:end] if word.startswith("-")]
    operands = [*(word for word in arguments[:end] if word and word[0] != "-"), *arguments[end + 1 :]]
    values = [
        word.partition("=")[2] or word.partition("f")[2] for word in options if not re.match("--(ex|in|gl)", word)
    ]
    values, searches = [*filter(None, values)], program.endswith("grep") or program == "rg"
    if searches and not any(re.match(r"-\w*[ef]|--(reg|file)", word) for word in options):
        unseen |= bool(operands) and MANY in operands[0]
        operands = operands[1:]  # the pattern
    deep = program == "rg" or (searches and any(re.match(r"-\w*[rRd]|--(rec|d)", word) for word in options))
    if deep:  # an option's value may pass for the one folder that is named
        return values, [*operands, *(["."] if not operands or _takes_a_value(options) else [])], unseen
    if program == "diff" or (program == "git" and "diff" in operands):
        return (
            values,
            [word for at, word in enumerate(operands) if program == "diff" or at > operands.index("diff")],
            unseen,
        )
    return [*values, *operands], [], unseen


def _takes_a_value(options: Sequence[str]) -> bool:
    return any(not re.fullmatch(r"-[rRnilLcvwxEFIHhoqs]+|--[\w-]+=.*", word) for word in options)


def shows_history(arguments: Sequence[str]) -> bool:
    """Whether git, with these arguments, may print what a file once held."""
    return not _WITHOUT_CONTENT.fullmatch(_lines(arguments))


def pattern_for(words: Sequence[str]) -> str | None:
    """A glob for the same command with other arguments, where its first words say what it does."""
    fixed = 3 if words[0] in ("gh", "glab") or words[1:2] in (["run"], ["compose"], ["pip"]) else 2
    plain = len(words) >= fixed and all(re.fullmatch(r"[a-z][\w:-]*", word) for word in words[:fixed])
    runs_anything = plain and words[1] in ("exec", "config", "x", "dlx")
    return f"{' '.join(words[:fixed])} *" if words[0] in _SUBCOMMANDS and plain and not runs_anything else None


def _is_a_plain_test(program: str, arguments: Sequence[str]) -> bool:
    """`-v`, and comparing numbers in `[[`, run the substitutions in an array's index."""
    evaluates = r"-v|-eq|-ne|-[lg][te]" if program == "[[" else r"-v"
    risky = rf"(?m)^({evaluates})$|{MANY}|{HOLE}.*\n.*[{HOLE}\[]"
    return not re.search(risky, _lines(arguments))


def wrapped(program: str, arguments: Sequence[str]) -> list[str] | None:
    """The words of the command that a wrapper runs."""
    own = re.match(_WRAPPERS[program], _lines(arguments)) if program in _WRAPPERS else None
    if own is None or HOLE in own[0]:
        return None
    words = list(arguments[own[0].count("\n") :])
    if program == "xargs" and words:
        words = [word.replace("{}", HOLE) for word in words] if "-I" in own[0] else [*words, MANY]
    return words if words and not words[0].startswith("-") else None


def found_by(program: str, arguments: Sequence[str]) -> list[list[str]]:
    """The commands that `find` runs on what it finds."""
    commands, words = [], iter(arguments if program == "find" else ())
    for option in words:
        command: list[str] = []
        for word in words if option in ("-exec", "-execdir", "-ok", "-okdir") else ():
            if word == ";" or (word == "+" and command[-1:] == [MANY]):
                break
            command.append(word.replace("{}", MANY))
        commands += [command] if command else []
    return commands


def script_of(program: str, arguments: Sequence[str]) -> str | None:
    """The line that `sh -c` or `eval` is given, if it is written out."""
    if program == "eval":
        script = " ".join(arguments)
    elif _SHELL.fullmatch(program) and len(arguments) > 1 and re.fullmatch(r"-[eu]*c[eu]*", arguments[0]):
        script = arguments[1]
    else:
        return None
    return None if HOLE in script or script.startswith(("-", "+")) else script


def hides_commands(program: str, arguments: Sequence[str]) -> bool:
    """Whether its purpose is to run commands, or to change what later words mean, and the line does not show how."""
    given = _lines(arguments)
    if _INTERPRETER.fullmatch(program):
        return not re.match(rf"(-u\n)?(-m\n|--version\n|[^-{HOLE}/]|/(?!dev/|proc/))", given)
    match program:
        case "git":
            return bool(re.match(r"(-[^\n]*\n([^-][^\n]*\n)?)*(-c\n|--config-env|--exec-path)", given))
        case "read" | "unset" | "export" | "wait":
            return not re.fullmatch(r"((-r|[a-z_]\w*|\d+)\n)*", given)
        case "find":
            return HOLE in given
        case "nightcrew":  # another run may have other rights
            return bool(re.search(rf"(?m)^(run|chat|cron|batch|remote|daemon)$|{HOLE}", given))
    return program == "printf" or program in _WRAPPERS or bool(_OPAQUE.fullmatch(program))


def is_harmless_variable(name: str, exported: bool) -> bool:
    return bool(_HARMLESS_VARIABLE.fullmatch(name)) or (not exported and name.islower() and "proxy" not in name)


def steers_the_shell(name: str) -> bool:
    return bool(_STEERING_VARIABLE.fullmatch(name))
