"""The CPU back end: from the loop IR to vector machine code."""
