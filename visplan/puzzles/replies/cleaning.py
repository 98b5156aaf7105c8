"""A reply as plain text: without thoughts, markup, tables and echoes of the prompt."""

import re
from functools import lru_cache

BOX, BOX_END = "⟦", "⟧"  # around whatever a reply boxes or tags as its answer


@lru_cache(maxsize=512)
def pattern(source: str) -> re.Pattern[str]:
    """Compiles with ASCII words, so that a Chinese character ends a word as a space does."""
    return re.compile(source, re.IGNORECASE | re.ASCII | re.MULTILINE)


def words(listed: str) -> str:
    """Returns a pattern for any one of these whole words, in which ~ stands for a space."""
    return rf"\b(?:{'|'.join(listed.split()).replace('~', ' ')})\b"


_THOUGHT = r"(?:think|thinking|thought|reasoning|scratchpad)"
_THOUGHT_END = pattern(rf"(?:</|\[/|◁/|<\|end_of_){_THOUGHT}\|?[>\]▷]|<\|channel\|>final")
_THOUGHT_START = pattern(rf"(?:<|◁|<\|begin_of_){_THOUGHT}\|?[>▷]|\[think\]|<\|channel\|>analysis")


def without_thoughts(reply: str) -> str:
    """Returns what follows the last thought. A reply that ends within one has said nothing."""
    said = _THOUGHT_END.split(reply)[-1]
    return "" if _THOUGHT_START.search(said) else said


_CHARACTERS = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width forms
    | dict.fromkeys("\u2018\u2019\u2032", "'")
    | dict.fromkeys("“”„«»「」『』", '"')
    | dict.fromkeys("\u2010\u2011\u2012–−", "-")
    | dict.fromkeys("\t\xa0\u2009\u202f\u3000", " ")
    | dict.fromkeys("\r\u200b\ufe0f\ufeff", "")
    | dict.fromkeys("➡⟶➔➜⇒", "→")
    | {"⬆": "↑", "⬇": "↓", "⬅": "←", "。": ". ", "\uff1f": "? ", "\uff01": "! ", "、": ","}
    | {"【": "[", "】": "]", "…": "... ", "\xba": "°", "•": "-"}
)
_LATEX = {"uparrow": "↑", "downarrow": "↓", "leftarrow": "←", "rightarrow": "→", "to": "→"}
_LATEX |= {"nwarrow": "↖", "nearrow": "↗", "swarrow": "↙", "searrow": "↘", "mapsto": "→"}
_LATEX |= {"circ": "°", "degree": "°", "times": "×", "pi": "π", "implies": "→", "cdot": "·"}
_COMMAND = pattern(r"\\(?:long)?([a-z]+)")
_STARRED_ROW = re.compile(r"(?<!\*)[*Q](?: [*Q]){3,}")  # a board's cells, and no emphasis
_BRACED = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}"
_TAG = "(?:final[_ -]?answer|answer|final|solution)"
_REWRITES = [
    (pattern(source), replacement)
    for source, replacement in [
        (r" {2,}", " "),
        (r"\\n(?![ew]arrow)|\\\\(?![a-z])(?: ?\n)?|<br ?/?>", "\n"),
        (r"(?<!~)~~[^~\n]++~~|(?<=[\],\d]) //.*", ""),  # struck out, or a comment in JSON
        (rf"\\(?:boxed|fbox) ?{_BRACED}", rf"{BOX}\1{BOX_END}"),
        (rf"<{_TAG}>|\[answer\](?=[^\n]{{0,999}}\[/)|<\|begin_of_box\|>", BOX),
        (rf"</{_TAG}>|\[/answer\]|<\|end_of_box\|>", BOX_END),
        (r"<\|(up|down|left|right)\|>", r"\1 "),
        (r"<\|\w{1,30}\|>|</?(?:b|i|p|s|em|pre|strong|code|\w{6,20})>", " "),
        (r"\\[dt]?frac\{([^{}]{1,20})\}\{([^{}]{1,20})\}", r"\1/\2"),
        (r"\\(?:begin|end)\{\w{1,12}\*?\}(?:\{[lcr| ]{1,40}\})?|\\hline", ""),
        (rf"\\(?:text|math|operatorname)[a-z]{{0,4}} ?{_BRACED}", r"\1"),
        (r"\^ ?\{? ?\\circ\b(?: ?\})?", "°"),
        (r"\{,\}", ","),
        (r"\\(?:left|right|bigg?|displaystyle)\b|\\[()\[\]!]|\\(?=[{}\"%$_])|\$", ""),
        (r"(?<=[\d_.Q]) ?& ?(?=[\d_.Q])", ", "),  # a matrix's entries
        (r"\\q?quad\b|\\[,;: ]", " "),
        (r"(?:```|~~~)(?:[a-z]{2,10}(?= ?\n.)|json)?", "\n\n"),
        (r"^ ?[*+] ", "- "),
        (r"(?<=[a-z\d])(?: \* |\*)(?=\d)", "×"),
        (r"^ ?(?:#{1,6} (?![#Q] )|> )|[*`\"]|(?<![a-z])'|'(?![a-z])", ""),
        (r"(?<=[a-pr-z\d])_{1,2}|_{1,2}(?=[a-pr-z\d])", " "),  # but not a board's empty cells
        (r"-{1,2}>|=>", "→"),
        (r"(?<!\S)—(?=\d)", "-"),
        (r"—{1,2}| -- ", " - "),
        (r" {2,}", " "),
        (r"^ | $", ""),
        (r"\n{3,}", "\n\n"),
    ]
]


@lru_cache(maxsize=8)
def clean(text: str) -> str:
    """Returns a text without Markdown and LaTeX, in English, with each table as a list."""
    text = _STARRED_ROW.sub(lambda row: row[0].replace("*", "."), text.translate(_CHARACTERS))
    for markup, replacement in _REWRITES:
        text = markup.sub(replacement, text)
    text = _COMMAND.sub(lambda name: _LATEX.get(name[1].lower(), name[0]), text)
    return _TABLE.sub(_table_as_lines, _in_english(text)).strip()


# Chinese is put into the English that the grammars know. The longest phrase goes first.
_GLOSSARY = {
    phrase: english
    for english, phrases in {
        "answer": "答案 答 回答 结论 结果", "final": "最终", "option": "选项",
        "I choose": "选 选择", "path": "路径 路线 走法", "plan": "计划 方案", "order": "顺序",
        "so": "所以 因此 综上 综上所述 故", "but": "但 但是 不过 而是 然而",
        "because": "因为 由于", "if": "如果 假如 若", "whether": "是否 是不是",
        "maybe": "可能 也许", "or": "或 或者 还是", "and": "和 与",
        "then": "然后 再 接着 最后 先 首先", "is": "是 为 应该是 应为",
        "is not": "不是 并非", "not": "不 没 没有 未 并未 而不是 而非 不选",
        "yes,": "是的", "no,": "否", "is at": "在 位于", "is not at": "不在",
        "wait": "等等 等一下 更正 其实 实际上 抱歉 重新", "that is wrong": "不对 错了",
        "at first": "起初 一开始 乍看", "cannot tell": "无法 不能确定 不确定 不知道 看不清 难以",
        "valid": "有效 合法 可行", "invalid": "无效 非法 不合法 不可行", "wall": "墙",
        "mirrored": "镜像 翻转", "rotated": "旋转", "degrees": "度", "clockwise": "顺时针",
        "counterclockwise": "逆时针", "key": "钥匙", "tile": "图块 拼块", "first": "第一个",
        "correct": "正确", "incorrect": "不正确 错误", "I think": "我认为 我觉得", "it": "这",
        "": "的 了 被 该 这个 经过",
    }.items()
    for phrase in phrases.split()
}  # fmt: skip
_CHINESE = re.compile("|".join(sorted(_GLOSSARY, key=len, reverse=True)))
_DIGITS = str.maketrans("一二两三四五六七八九", "1223456789")
_CHINESE_DIGIT = re.compile("(?<!十)[一二两三四五六七八九](?=[步格次行列])")
_CHINESE_PLACE = re.compile(r"第 ?(\d{1,4}) ?([步行列])")
# On their own, these answer a question. In a sentence they are verbs.
_CHINESE_YES_OR_NO = pattern(r"(?<![^\s,:是⟦])(?:([是对有])|不[是在]?|没有)(?= ?(?:[,.!⟧]|$))")
_PLACES = {"步": "step", "行": "row", "列": "column"}


def _in_english(text: str) -> str:
    if text.isascii():
        return text
    text = _CHINESE_DIGIT.sub(lambda digit: digit[0].translate(_DIGITS), text)
    text = _CHINESE_PLACE.sub(lambda place: f" {_PLACES[place[2]]} {place[1]} ", text)
    text = _CHINESE_YES_OR_NO.sub(lambda word: " yes" if word[1] else " no", text)
    text = _CHINESE.sub(lambda phrase: f" {_GLOSSARY[phrase[0]]} ", text)
    return re.sub(r"(?m) +(?=[ ,:?]|(?<![.·Q♛♕👑] )\.|$)|^ +", "", re.sub(r" {2,}", " ", text))


_TABLE = pattern(r"(?:^\|.*+\n?(?:\+[-+=]*+\n)?)+")
_RULE = pattern(r"[-:|+= ]*-[-:|+= ]*")
_INDEX = pattern(r"#|no\.?|order|index|n|(?:step|move) ?(?:#|no\.?|number)?")


def _table_as_lines(table: re.Match[str]) -> str:
    """Turns each row into a line of a list, with the column's name before each value."""
    lines = [line for line in table[0].splitlines() if not _RULE.fullmatch(line)]
    rows = [[cell.strip() for cell in line[1:].removesuffix("|").split("|")] for line in lines]
    if not rows:
        return table[0]
    numbering = [str(number) for number in range(1, len(rows))]
    headings = [heading.lower().removeprefix("c") for heading in rows[0]]
    if len(rows) > 4 and headings[-len(numbering) :] == numbering:  # a board with numbered edges
        rows = [row[-len(numbering) :] for row in rows[1:]]
    if all(len(cell) < 2 for row in rows for cell in row):
        return "".join(" ".join(cell or "." for cell in row) + "\n" for row in rows)
    if rows[0][1:3] in (["1", "2"], ["A", "B"]) and len(rows[0][0]) > 2:  # it runs sideways
        rows = [list(column) for column in zip(*rows, strict=False)]
    has_header = len(rows) > 1 and re.search(r"[A-Za-z]{2}|#", " ".join(rows[0]))
    names = [name[:20] for name in rows.pop(0)] if has_header else []
    if len(rows[0]) == 2 and (not names or names[-1].lower() == "value"):
        return "".join(f"- {': '.join(row)}\n" for row in rows)

    def named(index: int, value: str) -> str:
        name = names[index].rstrip("?") if index < len(names) else ""
        count = re.fullmatch(r"(\d+)(?:st|nd|rd|th|\.)?", value)
        if count and _INDEX.fullmatch(name):
            return f"step {count[1]}:"
        return f"{name}: {value}," if name else f"{value},"

    return "".join(f"- {' '.join(map(named, range(len(row)), row))[:-1]}\n" for row in rows)


_SENTENCE = re.compile(r"(?:[^.!?\n]|[.!?](?!\s|\Z))++[.!?]?")
_OPTION = pattern(r" ?(?:- )?\(?[a-z][).:]")


def without_echoes(text: str, prompt: str) -> str:
    """Drops the prompt's sentences, whole or in part. A few of its words may well be an answer."""

    def spelling(sentence: str) -> str:
        return "".join(f" {word}" for word in re.findall(r"[^\W_]+", sentence.lower()))

    # To quote one of the options is to choose it, and a board's rows are no sentences.
    stem = "\n".join(line for line in clean(prompt).splitlines() if not _OPTION.match(line))
    sentences = [each.strip() for each in _SENTENCE.findall(stem) if re.search("[a-z]{2}", each)]
    for sentence in sentences:
        if sentence.count(" ") > 1 and sentence[-1] in ".?":
            text = text.replace(sentence, "\n")
    asked = "".join(f".{spelling(sentence)}" for sentence in sentences)

    def kept(sentence: re.Match[str]) -> str:
        said = spelling(sentence[0])
        length = said.count(" ")
        is_echo = (length >= 3 and f".{said}" in asked) or (length >= 8 and said in asked)
        return "\n" if is_echo else sentence[0]

    return _SENTENCE.sub(kept, text).strip()
