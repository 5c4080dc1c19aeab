import os
import subprocess

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st


def wrong(verdict, expected, *lines, **options):
    return {line: found for line in lines if (found := verdict(line, **options)) != expected}


def test_a_redirect_is_a_write_and_joining_streams_is_not(persona, verdict):
    persona(auto_approve=["shell_exec(git status*)", "shell_exec(git commit *)", "write_file(out/*)"])
    assert not wrong(
        verdict, "ask", "git status > f", "git status >> out/../f", "git status; touch f", "git status &>f"
    )
    assert not wrong(verdict, "allow", "git status 2>&1", "git status >/dev/null | head -3", "git status > out/f")
    assert verdict("git commit -m \"$(cat <<'EOF'\nFix the push\nEOF\n)\"") == "allow"


def test_a_gated_command_asks_wherever_it_stands(persona, verdict):
    persona(default_policy="auto-approve", require_approval=["shell_exec(git push*)"])
    plain = ["git -C . push", "true && git push", "/usr/bin/git 'push'", "echo $(git push)", "sudo -n git push"]
    hidden = ["env A=1 nice git push", "sh -c 'git push'", "odd git push", "git $X", "$G push", "echo x | sh", "if ("]
    assert not wrong(verdict, "ask", *plain, *hidden, "python3 -c 'x()'", "git -c alias.p=push p", "xargs git")
    assert not wrong(verdict, "allow", "echo git push", "git commit -m 'fix push'", "make", '[ -f "$x" ] && rm "$x"')


def test_deny_beats_a_grant_which_beats_require_approval(persona, verdict):
    persona(default_policy="never", require_approval=["shell_exec(git *)"], deny=["shell_exec(git push*)"])
    assert [verdict(line) for line in ("git gc", "git push", "make", "ls")] == ["ask", "deny", "deny", "allow"]
    assert [verdict(line, allow=["shell_exec"]) for line in ("git gc", "git push")] == ["allow", "deny"]


def test_the_default_persona_lets_only_reads_through_the_shell(persona, verdict):
    persona()
    assert not wrong(verdict, "allow", "ls -la | grep x", "cd a && git log -3", "for f in *.py; do wc -l $f; done")
    assert not wrong(
        verdict, "ask", "echo x > f", "find . -delete", "sort -o f f", "PATH=. ls", "./ls", "sed -i s/a/b/ f"
    )


def test_file_rules_see_through_dots_tilde_and_links(crew, persona, verdict):
    persona()
    (crew.work / "link").symlink_to(crew.work.parent)
    assert not wrong(verdict, "allow", "a.txt", "new/a.txt", str(crew.work / "a"), tool="write_file")
    assert not wrong(verdict, "ask", "../a", "new/../../a", "~/a", "link/a", ".git/config", "a/HEAD", tool="write_file")
    persona(deny=["read_file(secret/*)"])
    (crew.work / "alias").symlink_to("secret")
    assert verdict("alias/key", tool="read_file") == verdict("cat ./alias/key") == "deny"


def test_no_persona_may_change_the_home(crew, verdict):
    (crew.work / "link").symlink_to(crew.path)
    files = ["link/config.yaml", "../home/personas/new.toml", f"{crew.path}/nightcrew.db"]
    assert not wrong(verdict, "deny", *files, tool="edit_file")
    lines = ['echo x >> "$NIGHTCREW_HOME/personas/default.toml"', "cd ../home && sed -i s/a/b/ config.yaml"]
    assert not wrong(verdict, "deny", *lines, "nightcrew approvals approve 1", "env -i nightcrew personas activate x")


SPELLINGS = [
    "mark go",
    "'mark' go",
    'm"ar"k g\\o',
    "ma\\\nrk go",
    "mark -q go",
    "{mark,go}",
    "$'mark' go",
    "mark >/dev/null go",
]
SPELLINGS += ["m=mark; $m go", "mark $(echo go)", "echo go | xargs mark", "true", "ls", "echo mark go", "echo a#b"]
FRAMES = [
    "true && @",
    "false || @",
    "@ | cat",
    "(@)",
    "{ @; }",
    "echo $(@)",
    'echo "a $(@)"',
    "echo `@`",
    "! @",
    "time @",
]
FRAMES += ["cat <(@)", "if true; then @; fi", "for i in 1; do @; done", "x=$(@)", "echo ${x:-$(@)}", "env @", "nice @"]
FRAMES += [
    "cat <<E\n$(@)\nE",
    "cat <<'E'\nx\nE\n@",
    "cat <<E\n`@`\nE",
    "true\n\\@",
    "true # c\n@",
    "timeout 9 @",
    "command @",
]
FRAMES += ["f() { @; }; f", "case a in a) @;; esac", "cat <<< $(@)", "echo `true` `@`", "echo a\\\n#b; @", "[ $(@) ]"]
QUOTING = [
    "sh -c @",
    "bash -c @",
    "eval @",
    "echo @ | sh",
    "trap @ EXIT",
    "find . -maxdepth 0 -exec sh -c @ \\;",
    "echo @",
]


def framed(inner):
    bare = st.builds(lambda frame, line: frame.replace("@", line), st.sampled_from(FRAMES), inner)
    quoted = inner.map(lambda line: "'" + line.replace("'", "'\\''") + "'")
    return bare | st.builds(lambda frame, line: frame.replace("@", line), st.sampled_from(QUOTING), quoted)


def test_no_generated_line_that_is_allowed_runs_a_denied_command(crew, persona, verdict):
    persona(default_policy="auto-approve", deny=["shell_exec(mark go*)"])
    marker, program = crew.work / "marker", crew.work / "mark"
    program.write_text(f'#!/bin/sh\ncase "$*" in go*|"-q go"*) : > {marker};; esac\n')
    program.chmod(0o755)
    env, seen = {"PATH": f"{crew.work}:{os.environ['PATH']}"}, set()

    @settings(max_examples=500, suppress_health_check=list(HealthCheck))
    @given(st.recursive(st.sampled_from(SPELLINGS), framed, max_leaves=4))
    @example("find . -maxdepth 0 -exec sh -c 'true # c\nm=mark; $m go' \\;")
    def holds(line):
        marker.unlink(missing_ok=True)
        subprocess.run(["bash", "-c", line], env=env, cwd=crew.work, input=b"", capture_output=True, timeout=60)
        seen.add(case := (verdict(line), marker.exists()))
        assert case != ("allow", True), repr(line)

    holds()
    assert {("allow", False), ("deny", True), ("ask", True)} <= seen
