"""Maths, code and tables, from their markup to the text that the standard rules keep."""

import pytest

from edusieve.pipelines.preparing.recipe import all_thresholds
from edusieve.transforms.stages.cleaning import rules
from edusieve.transforms.stages.cleaning.html.document import read
from tests.crawls import html, prose

STANDARD = rules.Rules(all_thresholds({}, ["en"], "standard"), by_prose=True)
CUBE = "<msup><mi>s</mi><mn>3</mn></msup>"
NOTED = f'<semantics>{CUBE}<annotation encoding="application/x-tex">s^3</annotation></semantics>'
CODE = "def turn(gear):\n\n\tif gear[0]:\n        return {}"
LINES = CODE.split("\n")


def kept(markup):
    """What is left of markup in the middle of an article."""
    before, after = prose(1), prose(2)
    body = html(f"{before}\n@\n{after}").replace("<p>@</p>", f"<div>{markup}</div>")
    reason, text, _ = STANDARD.screen(read(body.encode(), None, False), "en")
    assert reason is None
    return text.removeprefix(f"{before}\n").removesuffix(f"\n{after}")


def each(pattern):
    return "".join(pattern.format(n=n, line=line) for n, line in enumerate(LINES, 1))


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (f"<math>{NOTED}</math>", "$s^3$"),
        (f'<math display="block" alttext="s^3">{CUBE}</math>', "$$s^3$$"),
        ("<math><mfrac><mn>5</mn><mn>8</mn></mfrac></math>", r"$\frac{5}{8}$"),
        ("<m:math><m:msqrt><m:mi>s</m:mi></m:msqrt></m:math>", r"$\sqrt{s}$"),
        (
            "<math><mtable><mtr><mtd><mn>1</mn></mtd><mtd><mn>2</mn></mtd></mtr></mtable></math>",
            r"$\begin{matrix}1 & 2\end{matrix}$",
        ),
        (r'<span class="math">about \(s^3\)</span>', "about $s^3$"),
        ("<math><mfrac><mi>s</mi></mfrac></math>", "$s$"),
        (
            f'<span class="katex-display"><span class="katex"><span class="katex-mathml">'
            f'<math>{NOTED}</math></span><span class="katex-html">s3</span></span></span>',
            "$$s^3$$",
        ),
        (
            '<span class="MathJax_Preview">s3</span><span class="MathJax"><nobr>s3</nobr>'
            f'<span><math>{CUBE}</math></span></span><script type="math/tex">s^3</script>',
            "$s^3$",
        ),
        ('<script type="math/tex; mode=display">s^3 % cubed\n+1</script>', "$$s^3 +1$$"),
        (
            "<mjx-container><mjx-math>s3</mjx-math><mjx-assistive-mml>"
            f"<math>{NOTED}</math></mjx-assistive-mml></mjx-container>",
            "$s^3$",
        ),
        (
            f'<span class="mwe-math-element"><span style="display: none"><math>{NOTED}</math>'
            '</span><img class="mwe-math-fallback" alt="s^3"></span>',
            "$s^3$",
        ),
        ('<img class="latex" src="1.png" alt="s^3">', "$s^3$"),
        ('<img src="/latex.php?latex=s%5E3+%2B+1&amp;bg=fff">', "$s^3 + 1$"),
        (r'<img src="/png.latex?\dpi{90}s^3&amp;space;+1">', "$s^3 +1$"),
        ('<img src="/maths/class.jpg" alt="Pupils at work"> about', "about"),
        ('<span class="math inline">s^3</span>', "$s^3$"),
        (r"\(s^3\) or \[s^3<br>+1\] or [tex]s[/tex]", "$s^3$ or $$s^3 +1$$ or $s$"),
        (
            r"\[ \text{if $s$} \] $$\begin{align}s\end{align}$$",
            r"$$\text{if $s$}$$ $$\begin{align}s\end{align}$$",
        ),
        (r"\begin{align}s&amp;=1\\[2pt]\end{align}", r"$$\begin{align}s&=1\\[2pt]\end{align}$$"),
        ('<i>5</i><i class="sr-only">/</i><i>8</i> <code>2<sup>32</sup></code>', "5/8 `2^{32}`"),
        (r"\(left or right\) or <code>\(s^3\)</code>", r"\(left or right\) or `\(s^3\)`"),
        ("10<sup>9</sup> or 2<sup>-k</sup> of CO<sub>2</sub>", "10^9 or 2^{-k} of CO_2"),
        ("e<sup>s<sup>2</sup></sup> or <sup>5</sup>/<sub>8</sub>", "e^{s^2} or ^5/_8"),
        ('the 2<sup>nd</sup><sup><a href="#n">4</a></sup> box<sup>[5]</sup>', "the 2nd box"),
        (
            "<code>sides[1]</code> or <code>a`b</code> or sides[2]",
            "`sides[1]` or `` a`b `` or sides[2]",
        ),
    ],
)
def test_a_sentence_keeps_its_meaning(markup, expected):
    assert kept(f"The volume is {markup} here.") == f"The volume is {expected} here."


@pytest.mark.parametrize(
    "markup",
    [
        f"<pre>\n\n<code>{CODE}\n</code><button>Copy</button></pre>",
        f"<pre>{each('{line}<br>')}</pre>",
        f"<pre>{each('<div>{line}</div>')}</pre>",
        f"<pre>{each('<span class=line><span class=ln>{n}</span>{line}</span>')}</pre>",
        "<pre>" + each("<i style='user-select: none'>{n}</i>{line}\n") + "</pre>",
        f"<table><tr><td><pre>1\n2\n3\n4</pre></td><td><pre>{CODE}</pre></td></tr></table>",
        f"<pre><table>{each('<tr><td class=gutter>{n}</td><td>{line}</td></tr>')}</table></pre>",
        f"<div class=syntaxhighlighter>{each('<div><code>{line}</code></div>')}</div>",
        f"<code>{each('{line}<br>').replace(' ', '&nbsp;')}</code>",
        f"<ul><li><div hidden role=tabpanel><pre>{CODE}</pre></div></li></ul>",
    ],
)
def test_code_is_as_it_was_written(markup):
    assert kept(markup) == f"```\n{CODE}\n```"


def test_a_fence_names_the_language_and_outlasts_any_inside():
    assert (
        kept('<p>md</p><pre class="language-md">```\na\n```</pre>') == "````md\n```\na\n```\n````"
    )


def test_each_cell_is_in_its_column():
    table = """<table><caption>Teeth of each gear</caption><tr><th>Gear<th>Old<th>New
    <tr><td rowspan=2>Oak<td><td>12
    <tr><td>a|b<td>$|s|$ <tr><td colspan=2><p>All<p>told<td>2<sup>5"""
    assert kept(f"{table}</table>").split("\n") == [
        "Teeth of each gear",
        "| Gear | Old | New |",
        "| --- | --- | --- |",
        "| Oak |  | 12 |",
        r"|  | a\|b | $|s|$ |",
        "| All told |  | 2^5 |",
    ]


def test_a_table_that_lays_the_page_out_is_read_as_paragraphs():
    cells = f"<tr><td>Home<td>Contact<tr><td>{html(prose(3, 15))}<td>"
    assert kept(f"<table>{cells}</table>") == prose(3, 15)
