"""Route between TF-IDF and a sentence encoder, and time several tolerances.

Needs ``pip install sentence-transformers``, which fetches the encoder from Hugging Face. Pass a CSV
file with the columns ``text`` and ``class``, such as banking77 (Casanueva and others 2020).
"""

import sys
from time import perf_counter

import pandas as pd
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from competent import DynamicClassifier, Remote

table = pd.read_csv(sys.argv[1]).sample(frac=1, random_state=0)
training, evidence, test = table[:-7000], table[-7000:-3000], table[-3000:]
training_texts, test_texts = training["text"].tolist(), test["text"].tolist()

tfidf_model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=30))
tfidf_model.fit(training_texts, training["class"])
encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
head = LogisticRegression(C=30).fit(encoder.encode(training_texts), training["class"])


def predict_with_encoder(texts):
    return head.predict_proba(encoder.encode(texts))


def print_benchmark(title, predict, encoder_share):
    start_time = perf_counter()
    accuracy = (predict(test_texts) == test["class"]).mean()
    seconds = perf_counter() - start_time
    print(f"{title}: accuracy {accuracy:.3f}, encoder on {encoder_share:.0%}, {seconds:.1f} s")


# The encoder runs locally, so it needs no concurrency or timeout. Costs are the measured times.
encoder_member = Remote(predict_with_encoder, batch_size=1024, concurrency=1, timeout=None)
model = DynamicClassifier({"tfidf": tfidf_model, "encoder": encoder_member}, cv="prefit")
model.fit(evidence["text"].tolist(), evidence["class"])

print_benchmark("TF-IDF alone", tfidf_model.predict, 0)
print_benchmark("Encoder alone", lambda texts: head.predict(encoder.encode(texts)), 1)
for tolerance in (None, 0.005, 0.02):
    encoder_share = model.set_tolerance(tolerance).decide(test_texts).called[:, 1].mean()
    print_benchmark(f"tolerance={tolerance}", model.predict, encoder_share)
