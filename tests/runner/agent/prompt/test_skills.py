from agent_box.runner.agent.prompt.skills import _front_matter


def test_a_value_that_yaml_refuses_does_not_spoil_the_others():
    text = '---\nname: "a"\ndescription: |\n  first\n\n  second\nnote: when: odd\n---\n'
    assert _front_matter(text) == {"name": "a", "description": "first second", "note": "when: odd"}
