"""Measure `sieve`'s filters and audit, with 0/1 label columns standing in for the oracle.

    python benchmarks/sieve.py PAGES.parquet... [--encoder NAME] [--max-tokens N] [--pages N]
        [--picture curves.png | --tune | --fine-tune LABELS | --speed]

Every column but `id` and `text` is a topic. For each seed, 70% of a file is the input and the
figures come from the rest. The default budget buys 400 labels and an audit of 100 pages.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
from sklearn import metrics

from edusieve.models.cache import outputs
from edusieve.models.classifiers.encoder import Encoder, own_pooling
from edusieve.models.classifiers.head import linear_classifier
from edusieve.models.classifiers.source import resolve
from edusieve.models.inference.hardware import choose
from edusieve.models.inference.scorer import Scorer
from edusieve.models.sieve import filter_audit
from edusieve.models.sieve.active import Method, PoolLabels, first_batch, learn
from edusieve.models.sieve.fine_tune import cut_keeping, fine_tune
from edusieve.models.sieve.learner import Learner
from edusieve.models.sieve.sieve import is_held_out
from edusieve.pipelines.sieve import DEFAULT_ENCODER, MAX_TOKENS

LABELS, AUDIT = 400, 100
STEPS = (100, 200, 300, LABELS, 600, 1000)
RANDOM_STEPS = (*STEPS, 1500, 2000, 3000, 4000, 5000)
FIGURES = ("balanced_accuracy", "f1", "average_precision", "precision", "recall")


@dataclass(frozen=True)
class Topic:
    name: str
    texts: list
    embeddings: np.ndarray
    truth: np.ndarray
    first: np.ndarray  # whether a page is the first with its excerpt
    held_out: np.ndarray

    def split(self, seed, share=None):
        """Page numbers to learn from, to audit and to test. `share` makes PASS that rare."""
        pages = np.random.default_rng(seed).permutation(len(self.truth))
        if share:
            allowed = (~self.truth).sum() * share / (1 - share)
            pages = pages[~self.truth[pages] | (self.truth[pages].cumsum() <= allowed)]
            pages = np.random.default_rng(seed).permutation(pages)
        drawn, test = np.split(pages[self.first[pages]], [int(0.7 * self.first[pages].sum())])
        return drawn[~self.held_out[drawn]], drawn[self.held_out[drawn]], test


def topics(paths, encoder, pages):
    for path in paths:
        table = pq.read_table(path)
        if pages:
            table = table.take(np.random.default_rng(0).permutation(len(table))[:pages])
        texts = table["text"].to_pylist()
        embeddings = outputs(encoder, texts, choose())
        seen = {}
        first = np.array([seen.setdefault(text[:1500], i) == i for i, text in enumerate(texts)])
        held_out = np.array([is_held_out(text[:1500]) for text in texts])
        for name in table.drop_columns(["id", "text"]).column_names:
            yield Topic(name, texts, embeddings, np.array(table[name], bool), first, held_out)


def rounds(topic, pool, method, steps):
    """The learner and its labels, after each number of labels."""
    learner = Learner(topic.embeddings[pool], method.focal_gamma)
    budget = steps[0]
    labels = PoolLabels(
        len(pool),
        lambda pages: {page: topic.truth[pool[page]] for page in pages},
        lambda: budget - int(labels.asked.sum()),
    )
    first_batch(labels, method)
    for budget in steps:
        list(learn(learner, labels, method))
        yield budget, learner, labels


def curve(topic, method, steps=(LABELS,), share=None):
    """The figures and the audit's counts, after each number of labels."""
    pool, held_out, test = topic.split(method.seed, share)
    for budget, learner, labels in rounds(topic, pool, method, steps):
        margins, unseen = np.full(len(topic.truth), -1.0), np.append(test, held_out)
        if labels.has_both:
            margins[unseen] = learner.final(*labels.examples())(topic.embeddings[unseen])
        found = figures(topic.truth[test], margins[test])
        yield budget, found, audit(topic.truth[held_out], margins[held_out])


def figures(truth, margins):
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, margins > 0, average="binary", zero_division=0
    )
    balanced = metrics.balanced_accuracy_score(truth, margins > 0)
    return balanced, f1, metrics.average_precision_score(truth, margins), precision, recall


def audit(truth, margins):
    bands = filter_audit.stratify(margins)
    verdicts = {page: truth[page] for page in filter_audit.audit_order(bands, {})[:AUDIT]}
    return filter_audit.tally(bands, verdicts)


def compare(all_topics, seeds, curves):
    """results[topic][selection][labels] holds the figures of each seed."""
    results = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    audits = []
    for topic in all_topics:
        for selection in ("uncertainty", "interval", "random") if curves else [Method.selection]:
            steps = (RANDOM_STEPS if selection == "random" else STEPS) if curves else [LABELS]
            for seed in range(seeds):
                for count, found, strata in curve(topic, Method(selection, seed=seed), steps):
                    results[topic.name][selection][count].append(found)
                    if (selection, count) == (Method.selection, LABELS):
                        audits.append((found, filter_audit.estimate(strata)))
    return results, audits


def random_labels_for(target, by_count, column):
    """Where the mean random curve first reaches `target`, between its measured points."""
    counts = list(by_count)
    means = np.maximum.accumulate([np.mean(by_count[count], 0)[column] for count in counts])
    if target > means[-1]:
        return f"over {counts[-1]:,}"
    return f"{np.interp(target, means, counts):,.0f}"


def report(results, audits):
    print(f"At {LABELS} labels, mean (worst seed) of", ", ".join(FIGURES))
    for name, by_selection in results.items():
        for selection, by_count in by_selection.items():
            means, worst = np.mean(by_count[LABELS], 0), np.min(by_count[LABELS], 0)
            shown = "  ".join(
                f"{mean:.3f} ({low:.3f})" for mean, low in zip(means, worst, strict=True)
            )
            print(f"{name:10} {selection:12} {shown}")
            if selection != "random" and "random" in by_selection:
                f1, ap = (random_labels_for(means[i], by_selection["random"], i) for i in (1, 2))
                print(f"{'':23} random labels for this F1: {f1}, AP: {ap}")
    for name in audits[0][1]:
        pairs = [(found[FIGURES.index(name)], said[name]) for found, said in audits if said[name]]
        held = sum(said["low"] <= true <= said["high"] for true, said in pairs)
        error = np.mean([said["value"] - true for true, said in pairs])
        width = np.mean([said["high"] - said["low"] for _, said in pairs])
        print(
            f"Audit of {name}: holds the test figure in {held} of {len(pairs)} runs,",
            f"mean error {error:+.3f}, mean width {width:.2f}",
        )


def tune(all_topics, seeds):
    trials = [({"selection": "interval", "interval_width": w}, None) for w in (1, 0.1, 0.03, 0.01)]
    trials += [({"selection": "uncertainty", "focal_gamma": gamma}, None) for gamma in (0, 2, 5)]
    trials += [({"selection": selection}, 0.01) for selection in (Method.selection, "random")]
    print("Mean over all topics of", ", ".join(FIGURES[:3]))
    for settings, share in trials:
        found = [
            next(curve(topic, Method(seed=seed, **settings), share=share))[1]
            for topic in all_topics
            for seed in range(seeds)
        ]
        print(np.mean(found, 0)[:3].round(3), settings, f"{share:.0%} PASS" if share else "")


def fine_tuning(all_topics, encoder, seeds, count):
    """The tuned filter keeps as many test pages as the frozen one, as in `sieve`."""
    hardware = choose()
    print(f"At {count} labels:", ", ".join(FIGURES[:3]))
    for topic in all_topics:
        for method in (Method(seed=seed) for seed in range(seeds)):
            pool, _, test = topic.split(method.seed)
            _, learner, labels = next(rounds(topic, pool, method, [count]))
            places, passes = labels.examples()
            frozen = learner.final(places, passes)(topic.embeddings[test])
            linear = learner.fit(places, passes)
            pair = linear_classifier(encoder, linear.weight, linear.bias)
            examples = [topic.texts[i] for i in pool[places]]
            fine_tune(*pair, encoder.pooling, examples, passes, method, hardware.device)
            tuned = Scorer(lambda pair=pair: pair, hardware)(topic.texts[i] for i in test)
            tuned -= cut_keeping(tuned, int((frozen > 0).sum()))
            for name, margins in (("frozen", frozen), ("tuned", tuned)):
                found = np.round(figures(topic.truth[test], margins)[:3], 3)
                print(topic.name, method.seed, name, found, flush=True)


def speed(path, encoder):
    texts = pq.read_table(path)["text"].to_pylist()[:108]
    scorer = Scorer(encoder.load, choose())
    scorer(texts[:8])
    started = time.process_time()
    print(f"{len(scorer(texts[8:])) / (time.process_time() - started):.1f} pages a CPU second")


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3 * len(results), 5.5), layout="constrained")
    rows = figure.subplots(2, len(results), sharex=True, sharey=True, squeeze=False)
    for row, column, title in zip(rows, (1, 2), ("F1", "average precision"), strict=True):
        row[0].set_ylabel(title)
        for axes, (name, by_selection) in zip(row, results.items(), strict=True):
            for (selection, by_count), marker in zip(by_selection.items(), "os^", strict=True):
                counts, values = list(by_count), np.array(list(by_count.values()))[..., column]
                mean, spread = values.mean(1), values.std(1)
                axes.plot(counts, mean, marker=marker, markersize=4, label=selection)
                axes.fill_between(counts, mean - spread, mean + spread, alpha=0.15)
            axes.set(xscale="log", title=name if column == 1 else None)
            axes.set_xticks(ticks := [100, 400, 1000, 5000], map(str, ticks))
            axes.grid(alpha=0.3)
    figure.supxlabel("labels bought")
    rows[0][0].legend(loc="lower right")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--max-tokens", type=int, default=MAX_TOKENS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--picture", help="compare the selection rules, and draw them here")
    parser.add_argument("--tune", action="store_true", help="try other widths, losses and rarity")
    parser.add_argument("--pages", type=int, dest="most", help="use only this many of each file")
    parser.add_argument("--fine-tune", type=int, metavar="LABELS", help="against the frozen filter")
    parser.add_argument("--speed", action="store_true", help="only time the encoder")
    options = parser.parse_args()
    ref = resolve(options.encoder)
    encoder = Encoder(ref, own_pooling(ref), options.max_tokens)
    if options.speed:
        return speed(options.pages[0], encoder)
    all_topics = list(topics(options.pages, encoder, options.most))
    if options.fine_tune:
        return fine_tuning(all_topics, encoder, options.seeds, options.fine_tune)
    if options.tune:
        return tune(all_topics, options.seeds)
    results, audits = compare(all_topics, options.seeds, bool(options.picture))
    report(results, audits)
    if options.picture:
        draw(results, options.picture)


if __name__ == "__main__":
    main()
