import pytest

from nightcrew.agent.skills import library
from tests.support.model import call

SKILL = "---\nname: release\ndescription: Cut a release, café style.\n---\n# Steps\nTag it, then see notes.md.\n"


def save(crew, text=SKILL, name="release", encoding="utf-8"):
    path = crew.path / "skills" / name / "SKILL.md"
    path.parent.mkdir(parents=True)
    path.write_bytes(text.encode(encoding))
    return path


def test_without_skills_the_model_hears_of_none(crew, model):
    assert crew("run", "Hi").code == 0
    assert "skill_read" not in model.last.tools
    assert "Skills" not in model.last.system


def test_a_skill_is_listed_by_summary_and_read_on_demand_with_its_files(crew, model):
    save(crew).with_name("notes.md").write_text("Sign the tag.")
    names = ("release", "release/notes.md", "release/../../.env", "relaese")
    model.says([call("skill_read", name=name) for name in names], "Done.")
    assert crew("run", "Release it").code == 0
    assert "- release: Cut a release, café style." in model.last.system
    assert "Tag it" not in model.last.system + model.last.prompt
    whole, beside, outside, mistyped = model.last.results
    assert "Tag it" in whole
    assert beside == "Sign the tag."
    assert "outside the skill" in outside
    assert "Did you mean 'release'?" in mistyped


def test_an_attached_skill_is_in_the_first_message_and_an_unknown_one_is_refused(crew, model):
    save(crew, name="devops/release")
    assert crew("run", "Go", "--skill", "release").code == 0
    assert "Tag it" in "".join(model.last.of("user"))
    refused = crew("run", "Go", "--skill", "relase")
    assert refused.code == 2
    assert "Did you mean 'release'?" in refused.err


def test_a_broken_skill_stops_only_the_runs_that_attach_it(crew, model):
    save(crew)
    save(crew, "---\nname: broken\n", "broken")
    assert crew("run", "Go").code == 0
    assert "- release" in model.last.system
    assert "front matter never ends" in crew("run", "Go", "--skill", "broken").err
    assert "front matter never ends" in crew("doctor").out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_skill_as_windows_saves_it(crew, encoding):
    save(crew, "\r\n" + SKILL.replace("\n", "\r\n"), encoding=encoding)
    skill = library.find(crew.home, "release")
    assert (skill.summary, skill.body) == ("Cut a release, café style.", "# Steps\nTag it, then see notes.md.")


@pytest.mark.parametrize(
    "front",
    [
        "---\ndescription: Use when: asked\n---\nBody",
        '---\ndescription: "Use when: asked"\nlicense: MIT\n---\nBody',
        "---\ndescription: >-\n  Use when:\n\n  asked\nname: x\n---\nBody",
        "# Use when: asked\nBody",
    ],
)
def test_ways_to_write_a_summary(crew, front):
    save(crew, front)
    assert library.find(crew.home, "release").summary == "Use when: asked"


def test_the_file_may_be_named_in_small_letters(crew):
    path = save(crew)
    path.rename(path.with_name("skill.md"))
    assert list(library.paths(crew.home)) == ["release"]


@pytest.mark.parametrize("name", ["fine-tuning", "tuning", "ml/training/tuning"])
def test_a_deep_skill_goes_by_its_front_matter_its_folder_or_its_path(crew, model, name):
    path = save(crew, SKILL.replace("name: release", "name: 'fine-tuning' # new"), "ml/training/tuning")
    path.with_name("notes.md").write_text("Slowly.")
    model.says([call("skill_read", name=f"{name}/notes.md")], "Done.", "Done.")
    crew("run", "Go")
    assert ("- fine-tuning: Cut" in model.last.system, model.last.results) == (True, ["Slowly."])
    crew("run", "Go", "--skill", name)
    assert ("- fine-tuning" in model.last.system, "Tag it" in "".join(model.last.of("user"))) == (False, True)


def test_namesakes_are_all_listed_and_examples_packages_and_circles_are_not(crew):
    for folder in ("release", "old", "a/release", "release/templates/x", "b/node_modules/x", ".archive/x"):
        save(crew, name=folder)
    (crew.path / "skills/a/loop").symlink_to(crew.path / "skills")
    (crew.path / "skills/b/SKILL.md").symlink_to("nowhere")
    skills, [fault] = library.survey(crew.home)
    assert [skill.name for skill in skills] == ["old", "release", "a/release"]
    assert "b/SKILL.md" in fault
