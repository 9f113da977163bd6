"""scikit-learn estimators and Pipeline steps that fit many replicates at once."""
