"""Confirms with tree-sitter-bash that a line is made of known constructs, and has the commands that were scanned."""

from agent_box.policies.shell.scan import Scan
from agent_box.policies.shell.words import excerpt

MAX_CHARACTERS = 100_000
MAX_COMMANDS = 500
MAX_INPUTS = 16  # the grammar keeps open here-documents in a small, fixed buffer
MAX_ROW = 1000  # in a here-document, the grammar reads a line again for each `$` in it
_KNOWN = frozenset(
    """program list pipeline subshell compound_statement negated_command redirected_statement comment
    if_statement elif_clause else_clause for_statement while_statement do_group
    command command_name declaration_command unset_command variable_assignment variable_assignments
    test_command test_operator unary_expression binary_expression extglob_pattern regex
    file_redirect file_descriptor herestring_redirect heredoc_redirect heredoc_start heredoc_body heredoc_content
    heredoc_end word number string string_content raw_string ansi_c_string concatenation brace_expression
    simple_expansion expansion variable_name special_variable_name subscript arithmetic_expansion
    command_substitution process_substitution""".split()  # noqa: SIM905
)
_STARTS_A_COMMAND = frozenset({"command_name", "declaration_command", "unset_command", "test_command", "for_statement"})


class Grammar:
    """The tree-sitter parser for bash, which is loaded when this is made."""

    def __init__(self) -> None:
        import tree_sitter
        import tree_sitter_bash

        self._parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))

    def problem(self, line: str, found: Scan) -> str:
        """Returns why the line can't be trusted to do just what was found, or nothing."""
        if len(line) > MAX_CHARACTERS or len(found.commands) > MAX_COMMANDS or len(found.inputs) > MAX_INPUTS:
            return f"it has over {MAX_CHARACTERS:,} characters, {MAX_COMMANDS} commands or {MAX_INPUTS} here-documents"
        if any(len(row) > MAX_ROW and row.count("$") > 50 for text in found.inputs for row in text.split("\n")):
            return "a here-document has a very long line full of variables"
        # One byte for each character keeps the offsets comparable. No syntax lies outside ASCII.
        root = self._parser.parse(line.encode("ascii", "replace")).root_node
        if root.has_error:
            return "its syntax is wrong or unusual"
        starts = set()
        nodes = [root]
        while nodes:
            node = nodes.pop()
            if node.type not in _KNOWN:
                return f"it has a {node.type.replace('_', ' ')}, {excerpt(line[node.start_byte : node.end_byte])}"
            if node.type in _STARTS_A_COMMAND:
                starts.add(node.start_byte)
            nodes += node.named_children
        scanned = {each.words[each.assignments].start for each in found.commands if each.assignments < len(each.words)}
        if disputed := starts ^ scanned:
            return f"it is unclear whether {excerpt(line[min(disputed) :])} starts a command"
        return ""
