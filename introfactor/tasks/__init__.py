"""Each model's batches, loss, evaluation, inference and export. `task.py` has the interface that training sees."""
