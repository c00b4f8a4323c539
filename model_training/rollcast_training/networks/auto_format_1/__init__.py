"""`auto` as runs of format 1 hold it. They can be exported and fine-tuned, and no new one is trained."""
