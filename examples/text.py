"""Nine Reuters topics from 500 stories: each component's top words, and a threshold per label.

Downloads Reuters-21578 (28 MB, for research only) on first use.
"""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score, f1_score

from latentmtl import LatentMTL
from latentmtl.datasets import fetch_reuters

N_STORIES = 500

stories, labels = fetch_reuters(subset="train", return_X_y=True)
chosen = np.random.default_rng(0).choice(len(stories), N_STORIES, replace=False)
texts, Y = [stories[i] for i in chosen], labels.iloc[chosen]
test_texts, Y_test = fetch_reuters(subset="test", return_X_y=True)

vectorizer = TfidfVectorizer(stop_words="english", sublinear_tf=True)
X, words = vectorizer.fit_transform(texts), vectorizer.get_feature_names_out()

# Under the Laplace prior each topic uses few components, so they are easy to read.
model = LatentMTL(likelihood="logistic", prior="laplace", random_state=0).fit(X, Y)
print(f"{len(words):,} words, {model.n_components_} components, inference: {model.inference_}\n")
for component, uses in zip(model.components_, model.latent_.T, strict=True):
    topics = ", ".join(f"{model.tasks_[k]} ({uses[k]:+.1f})" for k in np.flatnonzero(uses))
    print(f"{topics}:\n    {' '.join(words[np.argsort(-component)[:8]])}")

# The default predicts better. A cut at 0.5 flags too few stories of a rare topic, so also let each
# topic flag the share that it had in training. This needs no labels for the new stories.
model = LatentMTL(likelihood="logistic", random_state=0).fit(X, Y)
probabilities = model.predict_proba(vectorizer.transform(test_texts))
print(f"\n{'topic':10} threshold  F1 at 0.5  F1 at threshold  average precision")
for topic, probability in zip(model.tasks_, probabilities.T, strict=True):
    threshold, truth = np.quantile(probability, 1 - Y[topic].mean()), Y_test[topic]
    at_half, at_threshold = (f1_score(truth, probability > cut) for cut in (0.5, threshold))
    precision = average_precision_score(truth, probability)
    print(f"{topic:10} {threshold:9.3f} {at_half:10.2f} {at_threshold:16.2f} {precision:18.2f}")
