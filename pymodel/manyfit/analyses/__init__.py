"""Questions that are answered by refitting, other than how well a model predicts."""
