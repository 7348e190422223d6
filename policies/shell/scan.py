"""Splits any text into simple commands, in one pass, without recursion and without giving up at an error.

tree-sitter-bash drops or misfiles words around redirects, backslashes and here-documents, and recovers little from a
line with an error. So the words come from here, and `syntax` has to confirm them before anything is allowed.
"""

import re
from dataclasses import dataclass, field

from agent_box.policies.shell.words import ASSIGNMENT, Command, Word, excerpt, unescape

MAX_STEPS = 40_000
_CHARACTERS_A_STEP = 200
_SOURCE_CHARACTERS = 200  # of a command or a redirect, kept for messages
_KEYWORDS = frozenset({"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}", "esac"})
_PLAIN = re.compile(r"[^ \t\n;&|()<>'\"\\$`*?\[\]{}]+")
_TEXT = re.compile(r"[^\"'\\$`}]+")
_BLANKS = re.compile(r"[ \t]+")
_REDIRECT = re.compile(r"&>>?|<<<|<<-?|<[&>]?|>[>&|]?")
_DASH = re.compile(r"[ \t]*-")
_NAME = r"(?:[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-])"
# Subscripts, offsets, `${!x}`, `${x@P}` and arithmetic on variables can all run a command that is held in a value.
_VALUE = re.compile(
    rf"\$(?:{_NAME}|\{{#?{_NAME}\}}|\{{PIPESTATUS\[[0-9@]\]\}}|\(\([0-9 +*/%-]+\)\)"
    r"|\{[A-Za-z_]\w*(?::?[-+](?P<fallback>[\w ./:,=+-]*)|[%#/^,][\w ./:,=+*?%#^-]*|:[0-9]+(?::[0-9]+)?)\})",
    re.ASCII,
)
_ANSI = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]++|\\.)*+)`?", re.DOTALL)
_SIMPLE_BACKTICKS = re.compile(r"`[\w ./|=+%:,-]+`")
_USUAL_DELIMITER = re.compile(r"""(['"]?)[\w.-]{1,40}\1|\\\w{1,40}""", re.ASCII)
_LINE = re.compile(r"([^\n]*)\n?")
_JOINED_LINE = re.compile(r"((?:[^\n\\]++|\\.?)*+)\n?", re.DOTALL)


class TooComplex(Exception):
    """The line needs more work than its `Budget` allows."""


@dataclass(slots=True)
class Budget:
    """Bounds the work for a line and for all the scripts inside it."""

    steps: int = 0

    def spend(self, steps: int = 1, characters: int = 0) -> None:
        """Counts work done, and raises `TooComplex` once it is too much."""
        self.steps += steps + characters // _CHARACTERS_A_STEP
        if self.steps > MAX_STEPS:
            raise TooComplex


@dataclass(slots=True)
class Scan:
    """What a scan found in a line."""

    commands: list[Command] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)  # redirects to files
    scripts: list[str] = field(default_factory=list)  # code that needs a scan of its own
    templates: list[str] = field(default_factory=list)  # text in which substitutions are run
    inputs: list[str] = field(default_factory=list)  # here-documents and here-strings
    problem: str = ""  # the first reason why the line can't be analysed
    evaluates: bool = False  # it has arithmetic or the like, where what looks like data may be code


@dataclass(slots=True)
class _Frame:
    """The top level, or one substitution."""

    closer: str = ""  # the character that ends it
    command: Command = field(default_factory=Command)
    word: Word | None = None
    inside: list[str] = field(default_factory=list)  # open `"` and `{`, or `<` for a whole template
    redirect: str = ""  # the operator that waits for its word
    redirected: bool = False  # after a redirect, no word of the command is a keyword
    heredocs: list[tuple[Word, bool]] = field(default_factory=list)  # delimiter, and whether tabs are stripped
    parentheses: int = 0
    cases: int = 0  # open `case` statements, whose patterns end in a `)` that closes nothing

    @property
    def in_quotes(self) -> bool:
        """Whether the innermost thing that is open is a double quote or a template."""
        return self.inside[-1:] in (['"'], ["<"])


def scan(text: str, budget: Budget, *, template: bool = False) -> Scan:
    """Splits text into simple commands.

    A `template` is text, such as a here-document, in which only substitutions run.
    """
    budget.spend(characters=len(text))
    return _Scanner(text, budget, template).run()


class _Scanner:
    """The state of one pass over a text.

    Each step consumes what stands at `at`, and adds it to the current word of the current `frame`. A substitution puts
    that frame on `outer` and starts another. What can't be analysed is noted, and the scan goes on, since deny rules
    must still see the commands that follow.
    """

    def __init__(self, text: str, budget: Budget, template: bool) -> None:
        self.text = text
        self.budget = budget
        self.at = 0
        self.found = Scan()
        self.frame = _Frame(inside=["<"] if template else [])
        self.outer: list[_Frame] = []
        self.rejoined = False  # whether a copy without its line continuations awaits a scan

    def run(self) -> Scan:
        """Scans to the end of the text."""
        if "\0" in self.text:
            self._note_problem("it holds a NUL character")
            self.text = self.text.replace("\0", "")
        while self.at < len(self.text):
            word = self.frame.word
            self.budget.spend(characters=len(word.text) // 100 if word else 0)  # adding to a word copies it
            if self.frame.inside:
                self._step_inside()
            else:
                self._step()
        while self.outer:
            self._note_problem("a substitution is not closed")
            self._leave()
        if self.frame.inside != ["<"]:
            self._finish()
        return self.found

    def _note_problem(self, problem: str, *, evaluates: bool = False) -> None:
        self.found.problem = self.found.problem or problem
        self.found.evaluates |= evaluates

    def _word(self) -> Word:
        """Returns the current word, and begins one if there is none."""
        if self.frame.word is None:
            assignment = ASSIGNMENT.match(self.text, self.at)
            self.frame.word = Word(start=self.at, assigns=assignment[1] if assignment else "")
        return self.frame.word

    def _step(self) -> None:
        """Consumes one piece of unquoted text."""
        text = self.text
        at = self.at
        char = text[at]
        if char == "#" and self.frame.word is None:
            end = text.find("\n", at)
            self.at = end if end >= 0 else len(text)
        elif match := _PLAIN.match(text, at):
            if not match[0].isprintable():
                self._note_problem("it holds an unquoted control character or unusual space")
            self._word().add(match[0])
            self.at = match.end()
        elif match := _BLANKS.match(text, at):
            self._end_word()
            self.at = match.end()
        elif text.startswith(("<(", ">("), at):
            self._word().add("/dev/fd/")
            self._word().add_unknown()
            self._enter(")", 2)
        elif match := _REDIRECT.match(text, at):
            self._begin_redirect(match[0])
        elif char in ";&|\n()":
            self._operator(char)
        elif char in "*?[]{}":
            self._glob_or_brace(char)
        else:
            self._quote_or_expansion(char)

    def _step_inside(self) -> None:
        """Consumes one piece of the text inside double quotes, `${…}` or a template."""
        inside = self.frame.inside
        char = self.text[self.at]
        if match := _TEXT.match(self.text, self.at):
            self._word().add(match[0])
            self.at = match.end()
        elif (inside[-1], char) in (('"', '"'), ("{", "}")):
            inside.pop()
            self.at += 1
        elif char in "\\$`" or inside[-1] == "{":
            self._quote_or_expansion(char)
        else:
            self._word().add(char)
            self.at += 1

    def _glob_or_brace(self, char: str) -> None:
        word = self._word()
        if char == "[" and word.text.isidentifier() and len(self.frame.command.words) == self.frame.command.assignments:
            self._note_problem("it sets an element of an array", evaluates=True)
            word.assigns = word.text
        if char in "*?" or (char == "]" and "[" in word.text and word.text != "["):
            word.add_unknown(char, char, many=True)
            word.head = word.head.partition("[")[0]
        elif char == "}" and "{" in word.text and ("," in word.text or ".." in word.text):
            word.add_unknown(char, char, many=True)
            word.head = word.head.partition("{")[0]
            word.braces = True
        else:
            word.add(char)
        self.at += 1

    def _quote_or_expansion(self, char: str) -> None:
        if char == "\\":
            self._backslash()
        elif char == "$":
            self._dollar()
        elif char == "`":
            self._backtick()
        elif char == '"':
            self._word().quoted = True
            self.frame.inside.append('"')
            self.at += 1
        elif (end := self.text.find("'", self.at + 1)) >= 0:
            self._add_quoted(self.text[self.at + 1 : end], end + 1)
        else:
            self._note_problem("a quote is not closed")
            self.at += 1

    def _add_quoted(self, text: str, end: int) -> None:
        word = self._word()
        word.add(text)
        word.quoted = True
        self.at = end

    def _backslash(self) -> None:
        following = self.text[self.at + 1 : self.at + 2]
        if following == "\n":
            if self.text[self.at - 1 : self.at] not in " \t" and not self.rejoined:
                self._note_problem("a line is continued in the middle of a word or operator")
                self.found.scripts.append(self.text.replace("\\\n", ""))
                self.rejoined = True
            self.at += 2
        elif not following or (self.frame.in_quotes and following not in '$`"\\'):
            self._add_quoted("\\", self.at + 1)
        else:
            self._add_quoted(following, self.at + 2)

    def _dollar(self) -> None:
        text = self.text
        at = self.at
        inside = self.frame.inside
        in_quotes = self.frame.in_quotes
        if match := _VALUE.match(text, at):
            self._value(match)
        elif not in_quotes and (match := _ANSI.match(text, at)):
            self.budget.spend(match[1].count("\\"))
            value = unescape(match[1])
            if "\0" in value or "\\c" in match[1]:
                self._note_problem("it spells a control character")
            self._add_quoted(value.partition("\0")[0], match.end())
        elif not in_quotes and text.startswith('$"', at):
            self._note_problem('it has a translated string, $"…"')
            self.at += 1
        elif text.startswith(("$(", "${", "$["), at):
            self._word().add_unknown(splits=not inside)
            if text[at + 1] != "(" or text.startswith("$((", at):
                self._note_problem(
                    f"the expansion at {excerpt(text[at : at + 24])} could run a command", evaluates=True
                )
            if text[at + 1] == "(":
                self._enter(")", 2)
            else:
                if text[at + 1] == "{":
                    inside.append("{")
                self.at += 2
        else:
            self._word().add("$")
            self.at += 1

    def _value(self, match: re.Match[str]) -> None:
        """Consumes an expansion that can run nothing, such as `$x`."""
        unquoted = not self.frame.inside
        if unquoted and match[0] in ("$IFS", "${IFS}"):
            self._note_problem("it splits words with $IFS")
            self._end_word()
        else:
            self._word().add_unknown(bare=match["fallback"] or "", splits=unquoted or "@" in match[0])
        self.at = match.end()

    def _backtick(self) -> None:
        if self.frame.closer == "`":
            self._leave()
            return
        self._word().add_unknown(splits=not self.frame.inside)
        if _SIMPLE_BACKTICKS.match(self.text, self.at):
            self._enter("`", 1)
        elif match := _BACKTICKS.match(self.text, self.at):
            self._note_problem("it has more than plain words between backticks")
            escaped = r'\\([$`\\"])' if self.frame.inside[-1:] == ['"'] else r"\\([$`\\])"
            self.found.scripts.append(re.sub(escaped, r"\1", match[1]))
            self.at = match.end()

    def _enter(self, closer: str, length: int) -> None:
        """Begins a substitution, whose opening is `length` characters long."""
        if self.frame.heredocs:
            self._note_problem("a substitution stands between a here-document and its text")
        self.outer.append(self.frame)
        self.frame = _Frame(closer)
        self.at += length

    def _leave(self) -> None:
        self._finish()
        self.frame = self.outer.pop()
        self.at += 1

    def _finish(self) -> None:
        """Ends the current frame, and notes whatever is still open in it."""
        if self.frame.inside:
            self._note_problem("a quote is not closed")
            if self.frame.word:
                self.found.scripts.append(self.frame.word.text)
        self._end_command()
        if self.frame.heredocs:
            self._note_problem("a here-document has no text")

    def _operator(self, char: str) -> None:
        frame = self.frame
        self._end_word()
        if char == "(" and (frame.command.words or self.text.startswith("((", self.at)):
            self._note_problem("it has a function, an array or arithmetic", evaluates=True)
        self._end_command()
        if char == "(":
            frame.parentheses += 1
        elif char == ")" and frame.parentheses:
            frame.parentheses -= 1
        elif char == ")" and frame.closer and not frame.cases:
            self._leave()
            return
        self.at += 1
        if char == "\n":
            for delimiter, strip_tabs in frame.heredocs:
                self._heredoc(delimiter, strip_tabs)
            frame.heredocs.clear()

    def _begin_redirect(self, operator: str) -> None:
        frame = self.frame
        word = self.frame.word
        if word and not word.quoted and operator[0] != "&":
            if word.text.isascii() and word.text.isdigit() and len(word.text) < 10:
                frame.word = None  # the descriptor, as in `2>`
            elif word.text.startswith("{") and word.text.endswith("}"):
                self._note_problem("a redirect sets a variable", evaluates=True)
                frame.word = None
        self._end_word()
        if frame.redirect:
            self._note_problem("a redirect has no target")
        frame.redirect = operator
        frame.redirected = True
        self.at += len(operator)
        if operator in ("<&", ">&") and (dash := _DASH.match(self.text, self.at)):
            frame.redirect = ""
            self.at = dash.end()  # the shell ends this word at the dash, whatever follows

    def _end_redirect(self, operator: str, target: Word) -> None:
        """Files a redirect as a here-document, an input or a write."""
        written = self.text[target.start : min(self.at, target.start + _SOURCE_CHARACTERS)]
        if operator in ("<<", "<<-"):
            if not (target.exact and _USUAL_DELIMITER.fullmatch(written)):
                self._note_problem("a here-document has an unusual delimiter", evaluates=True)
            self.frame.heredocs.append((target, operator == "<<-"))
        elif operator == "<<<":
            self.found.inputs.append(target.text)
        elif operator == "<":
            if target.bare.startswith(("/dev/tcp/", "/dev/udp/")):
                self._note_problem("a redirect opens a connection")
        elif _writes_to_a_file(operator, target):
            self.found.writes.append(f"{operator} {written}")
            if operator == ">&":  # its word is expanded twice
                self._note_problem("`>&` is followed by a file name", evaluates=True)
                self.found.templates.append(target.text)

    def _heredoc(self, delimiter: Word, strip_tabs: bool) -> None:
        """Consumes a here-document's text, up to and with its delimiter."""
        start = self.at
        end = len(self.text)
        for count, match in enumerate((_LINE if delimiter.quoted else _JOINED_LINE).finditer(self.text, start)):
            if count % 16 == 0:
                self.budget.spend()
            line = match[1].replace("\\\n", "")
            line = line.lstrip("\t") if strip_tabs else line
            if line == delimiter.text:
                end = match.start()
                self.at = match.end()
                break
            if self.outer and line.startswith(delimiter.text) and ")" in line:
                self._note_problem("a here-document ends in the middle of a line", evaluates=True)
                end = match.start()
                self.at = match.end(1) - len(line) + len(delimiter.text)
                break
        else:
            self._note_problem("a here-document is not closed")
            self.at = end
        body = self.text[start:end]
        self.found.inputs.append(body)
        if not delimiter.quoted and re.search(r"`|\\\n|\$[(\[]|\$\{(?!\w+\})", body):
            self._note_problem("an unquoted here-document has a substitution or a continued line")
            self.found.templates.append(body)

    def _end_word(self) -> None:
        """Files the current word as a redirect's target, a keyword or one of the command's words."""
        frame = self.frame
        word = self.frame.word
        if word is None:
            return
        frame.word = None
        words = frame.command.words
        keyword = word.text if word.exact and not word.quoted and not frame.redirected else ""
        if frame.redirect:
            self._end_redirect(frame.redirect, word)
            frame.redirect = ""
        elif not words and keyword in _KEYWORDS:
            if keyword == "esac" and frame.cases > 0:
                frame.cases -= 1
        elif len(words) == 2 and keyword in _KEYWORDS and words[0].text in ("for", "select", "function", "coproc"):
            self._end_command()  # as in `for x do`, where the body follows with no `;`
        else:
            if not words and keyword == "case":
                frame.cases += 1
            if word.assigns and frame.command.assignments == len(words):
                frame.command.assignments += 1
            words.append(word)

    def _end_command(self) -> None:
        self._end_word()
        frame = self.frame
        command = self.frame.command
        if frame.redirect:
            self._note_problem("a redirect has no target")
        frame.redirect = ""
        frame.redirected = False
        if command.words:
            start = command.words[0].start
            command.source = self.text[start : min(self.at, start + _SOURCE_CHARACTERS)]
            self.found.commands.append(command)
            frame.command = Command()


def _writes_to_a_file(operator: str, target: Word) -> bool:
    """Says whether a redirect may write anywhere but to /dev/null or, as in `2>&1`, to another descriptor."""
    is_descriptor = operator.endswith("&") and re.fullmatch(r"[0-9]{1,3}", target.text)
    return not (target.exact and (target.text == "/dev/null" or is_descriptor))
