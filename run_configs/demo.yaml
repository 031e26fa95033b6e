# The first run: the small model that ships, over the sample pages in demo_pages.jsonl.
model: edu-small
output: demo-output
